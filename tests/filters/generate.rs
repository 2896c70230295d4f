//! Random selectors in plain JMS, and properties for them. Comments name the departure that a rule avoids.

use fastrand::Rng;
use serde_json::{Map, Value, json};

// The first name of each kind is in every message. Several of the others are keywords in SQL.
const INTEGERS: [&str; 4] = ["n", "N", "interval", "$a"];
const DOUBLES: [&str; 2] = ["d", "current_date"];
const LONGS: [&str; 2] = ["big", "select"];
const STRINGS: [&str; 4] = ["s", "user", "trim", "cast"];
const BOOLEANS: [&str; 3] = ["b", "exists", "as"];
/// Of any type.
const MIXED: [&str; 2] = ["m", "_any1"];

const EDGES: [i64; 7] = [i64::MIN, i64::MIN + 1, 1 << 31, 1 << 53, (1 << 53) + 1, i64::MAX - 1, i64::MAX];

pub struct Generator(Rng);

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self(Rng::with_seed(seed))
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    pub fn properties(&mut self) -> Value {
        let mut properties = Map::new();
        for (kind, names) in [&INTEGERS[..], &DOUBLES, &LONGS, &STRINGS, &BOOLEANS, &MIXED].into_iter().enumerate() {
            for (position, name) in names.iter().enumerate() {
                let value = match if names == MIXED { self.0.usize(..5) } else { kind } {
                    0 => json!(self.0.i64(-3..9)),
                    1 => json!(f64::from(self.0.i32(-10..30)) / 10.0),
                    2 => json!(self.pick(&EDGES)),
                    3 => json!(self.text()),
                    _ => json!(self.0.bool()),
                };
                if position == 0 || self.0.u8(..3) > 0 {
                    properties.insert((*name).into(), value);
                }
            }
        }
        properties.into()
    }

    fn text(&mut self) -> String {
        let pieces = ["a", "a", "a", "b", "b", "A", "5", "%", "_", ".", "é", "'", "\\", "!", "💾"];
        (0..self.pick(&[0, 1, 1, 1, 2, 2, 3, 5])).map(|_| self.pick(&pieces)).collect()
    }

    fn string(&mut self) -> String {
        format!("'{}'", self.text().replace('\'', "''"))
    }

    fn word(&mut self, word: &str) -> String {
        if self.0.u8(..4) == 0 { word.to_lowercase() } else { word.into() }
    }

    fn maybe_not(&mut self, word: &str) -> String {
        let not = self.pick(&["", "NOT "]);
        self.word(&format!("{not}{word}"))
    }

    pub fn selector(&mut self) -> String {
        let depth = self.0.u8(..4);
        self.condition(depth)
    }

    fn condition(&mut self, depth: u8) -> String {
        let Some(depth) = depth.checked_sub(1) else { return self.test() };
        match self.0.u8(..12) {
            0..4 => format!("{} {} {}", self.condition(depth), self.word("AND"), self.condition(depth)),
            4..8 => format!("{} {} {}", self.condition(depth), self.word("OR"), self.condition(depth)),
            // Always with parentheses: its NOT binds too tightly.
            8 | 9 => format!("{} ({})", self.word("NOT"), self.condition(depth)),
            10 => format!("({})", self.condition(depth)),
            _ => {
                // `(m) <> TRUE` would compare the name itself, whatever its type.
                let (condition, equality) = (self.condition(depth), self.pick(&["=", "<>"]));
                format!("({condition} AND TRUE) {equality} {}", self.pick(&["TRUE", "false"]))
            }
        }
    }

    fn test(&mut self) -> String {
        // The right of an equality is never missing, and `<>` and IN never mix types.
        let (equality, order) = (self.pick(&["=", "<>"]), self.pick(&["<", "<=", ">", ">="]));
        let any = self.pick(&[&INTEGERS[..], &DOUBLES, &STRINGS, &BOOLEANS, &MIXED, &MIXED].concat());
        match self.0.u8(..16) {
            0 | 1 => format!("{} {equality} {}", self.number(true), self.number(false)),
            2 | 3 => format!("{}{order}{}", self.number(true), self.number(true)),
            4 => {
                let between = self.maybe_not("BETWEEN");
                format!("{} {between} {} AND {}", self.number(true), self.number(true), self.number(true))
            }
            5 => format!("{} {} {}", self.pick(&LONGS), self.pick(&[equality, order]), self.long()),
            6 => {
                format!("{} {equality} {}", self.pick(&STRINGS), if self.0.bool() { self.string() } else { "s".into() })
            }
            7 => {
                let members: Vec<_> = (0..self.0.u8(1..14)).map(|_| self.string()).collect();
                format!("{} {} ({})", self.pick(&STRINGS), self.maybe_not("IN"), members.join(", "))
            }
            8 | 9 => {
                format!("{} {} {}", self.pick(&[&STRINGS[..], &MIXED].concat()), self.maybe_not("LIKE"), self.pattern())
            }
            10 => format!("{any} {} {}", self.word("IS"), self.maybe_not("NULL")),
            11 => format!(
                "{}{}",
                self.pick(&["", "NOT "]),
                self.pick(&[&BOOLEANS[..], &MIXED, &["TRUE", "FALSE"]].concat())
            ),
            12 => format!("{} {equality} {}", self.pick(&BOOLEANS), self.pick(&["TRUE", "False", "b"])),
            13 => {
                let (string, number) = (self.string(), self.number(false));
                format!("{any} = {}", self.pick(&[&string, &number, "TRUE", "m"]))
            }
            14 => format!("{any} {order} {}", self.number(true)),
            _ => format!("{any} {} {} AND {}", self.maybe_not("BETWEEN"), self.literal(), self.literal()),
        }
    }

    fn pattern(&mut self) -> String {
        let escape = self.pick(&["", "", "!", "\\"]);
        let mut pattern = String::new();
        for _ in 0..self.0.u8(..6) {
            let piece = self.pick(&["%", "%", "%", "%", "_", "_", "a", "a", "b", ".", "é", "''", "!", "\\"]);
            if piece == escape || (matches!(piece, "%" | "_") && self.0.u8(..5) == 0) {
                pattern.push_str(escape);
            }
            pattern.push_str(piece);
        }
        if escape.is_empty() {
            format!("'{pattern}'")
        } else {
            format!("'{pattern}' {} '{escape}'", self.word("ESCAPE"))
        }
    }

    fn long(&mut self) -> String {
        let edge = self.pick(&EDGES);
        match self.0.u8(..5) {
            0 => format!("{edge}.0"),
            1 => "big".into(),
            2 => format!("{edge}L"),
            _ => edge.to_string(),
        }
    }

    fn literal(&mut self) -> String {
        let number = self.0.u8(..12);
        match self.0.u8(..14) {
            0 => format!("0x{number:X}"),
            1 => format!("0{number:o}"),
            2 => format!("{}{}", number + 1, self.pick(&["l", "L"])),
            3 => format!("{number}."),
            4 => format!(".{number}"),
            5 => format!("{}.{}", number % 3, self.0.u8(..10)),
            6 => format!("{number}{}", self.pick(&["E0", "e-1", ".5E+1"])),
            _ => number.to_string(),
        }
    }

    fn number(&mut self, may_be_missing: bool) -> String {
        let depth = self.pick(&[0, 0, 1, 2]);
        let term = self.term(depth, may_be_missing);
        // Adding zero turns -0.0 into 0.0.
        if depth > 0 { format!("{term} + 0") } else { term }
    }

    /// Too small to overflow.
    fn term(&mut self, depth: u8, may_be_missing: bool) -> String {
        let Some(depth) = depth.checked_sub(1) else {
            return match self.0.u8(..4) {
                0 | 1 => self.literal(),
                _ if may_be_missing => self.pick(&[&INTEGERS[..], &DOUBLES].concat()).into(),
                _ => self.pick(&["n", "d"]).into(),
            };
        };
        let left = self.term(depth, may_be_missing);
        match self.0.u8(..7) {
            0 => format!("{}{left}", self.pick(&["-", "-", "+"])),
            // Only by a double that is not zero.
            1 => format!("{left} / {}", self.pick(&["2.0", "0.3", "-4."])),
            2 => format!("({left}) * ({})", self.term(depth, may_be_missing)),
            _ => format!("{left}{}{}", self.pick(&[" + ", "-", "--", " * "]), self.term(depth, may_be_missing)),
        }
    }
}
