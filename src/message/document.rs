//! A body, indexed as JSON in one pass when a name first leads into it.

mod outline;

use std::cell::OnceCell;

use self::outline::Node;
use super::sections::Body;

pub struct Document<'a> {
    pub body: Body<'a>,
    /// `None` inside if the body is not JSON.
    nodes: OnceCell<Option<Vec<Node>>>,
}

impl<'a> Document<'a> {
    pub fn new(body: Body<'a>) -> Self {
        Self { body, nodes: OnceCell::new() }
    }

    pub fn is_json(&self) -> bool {
        self.root().is_some()
    }

    /// The JSON text at a path. A list of `{"name": …, "value": …}` reads as an object.
    pub fn get(&self, path: &[impl AsRef<str>]) -> Option<&str> {
        path.iter().try_fold(self.root()?, |parent, name| parent.member(name.as_ref())).map(Subtree::json)
    }

    fn root(&self) -> Option<Subtree<'_>> {
        let text = self.body.text();
        Some(Subtree { text, nodes: self.nodes.get_or_init(|| outline::of(text)).as_deref()? })
    }
}

/// A value's node, followed by those of everything inside it.
#[derive(Clone, Copy)]
struct Subtree<'d> {
    text: &'d str,
    nodes: &'d [Node],
}

impl<'d> Subtree<'d> {
    fn json(self) -> &'d str {
        &self.text[self.nodes[0].span()]
    }

    fn first_byte(self) -> u8 {
        self.text.as_bytes()[self.nodes[0].span().start]
    }

    /// An array's values, or an object's keys and values in turn.
    fn children(self) -> impl Iterator<Item = Self> {
        let mut rest = &self.nodes[1..];
        std::iter::from_fn(move || Some(Self { nodes: rest.split_off(..rest.first()?.size())?, ..self }))
    }

    fn member(self, name: &str) -> Option<Self> {
        if self.first_byte() != b'[' {
            return self.entry(name);
        }
        let is_named = |pair: &Self| pair.entry("name").is_some_and(|found| found.spells(name));
        self.children().filter(is_named).filter_map(|pair| pair.entry("value")).last()
    }

    /// Of two equal keys the last wins, as it does in other JSON readers.
    fn entry(self, name: &str) -> Option<Self> {
        let (mut children, mut found) = ((self.first_byte() == b'{').then(|| self.children())?, None);
        while let (Some(key), Some(value)) = (children.next(), children.next()) {
            if key.spells(name) {
                found = Some(value);
            }
        }
        found
    }

    #[inline]
    fn spells(self, name: &str) -> bool {
        if self.nodes[0].has_escapes {
            return serde_json::from_str::<String>(self.json()).is_ok_and(|unescaped| unescaped == name);
        }
        matches!(&self.text.as_bytes()[self.nodes[0].span()], [b'"', inner @ .., b'"'] if inner == name.as_bytes())
    }
}
