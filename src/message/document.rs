//! A body, opened as JSON one level at a time and only where a name leads.

use std::cell::OnceCell;
use std::fmt;
use std::ops::Range;

use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::sections::Body;

pub struct Document<'a> {
    pub body: Body<'a>,
    root: Node,
}

/// A JSON value, as positions in the body's text.
struct Node {
    /// The name that it has in its parent, with quotes.
    key: Range<usize>,
    value: Range<usize>,
    /// `None` inside if the value is no JSON object or array.
    members: OnceCell<Option<Vec<Node>>>,
}

impl<'a> Document<'a> {
    pub fn new(body: Body<'a>) -> Self {
        let root = Node { key: 0..0, value: 0..body.text().len(), members: OnceCell::new() };
        Self { body, root }
    }

    pub fn is_json(&self) -> bool {
        let text = self.body.text();
        self.root.members(text).is_some() || serde_json::from_str::<&RawValue>(text).is_ok()
    }

    /// The JSON text at a path. A list of `{"name": …, "value": …}` reads as an object.
    pub fn get(&self, path: &[impl AsRef<str>]) -> Option<&str> {
        let text = self.body.text();
        let node = path.iter().try_fold(&self.root, |node, name| node.member(text, name.as_ref()))?;
        text.get(node.value.clone())
    }
}

impl Node {
    fn members(&self, text: &str) -> Option<&[Node]> {
        let open = || {
            let mut parser = serde_json::Deserializer::from_str(text.get(self.value.clone())?);
            let members = parser.deserialize_any(Members { text }).ok()?;
            parser.end().ok().map(|()| members)
        };
        self.members.get_or_init(open).as_deref()
    }

    fn member(&self, text: &str, name: &str) -> Option<&Node> {
        let is_name = |span: &Range<usize>| text.get(span.clone()).is_some_and(|quoted| spells(quoted, name));
        // From the end, because JSON readers let the last of two equal keys win.
        self.members(text)?.iter().rev().find_map(|member| {
            if !member.key.is_empty() {
                is_name(&member.key).then_some(member)
            } else if is_name(&member.member(text, "name")?.value) {
                member.member(text, "value")
            } else {
                None
            }
        })
    }
}

fn spells(quoted: &str, name: &str) -> bool {
    let Some(inner) = quoted.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else { return false };
    if inner.len() >= name.len() && inner.bytes().any(|byte| byte == b'\\') {
        serde_json::from_str::<String>(quoted).is_ok_and(|unescaped| unescaped == name)
    } else {
        inner == name
    }
}

struct Members<'t> {
    text: &'t str,
}

impl Members<'_> {
    fn span(&self, part: &RawValue) -> Range<usize> {
        let start = part.get().as_ptr().addr() - self.text.as_ptr().addr();
        start..start + part.get().len()
    }
}

impl<'t> Visitor<'t> for Members<'t> {
    type Value = Vec<Node>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'t>>(self, mut map: A) -> Result<Vec<Node>, A::Error> {
        let mut members = Vec::with_capacity(12);
        while let Some((key, value)) = map.next_entry()? {
            members.push(Node { key: self.span(key), value: self.span(value), members: OnceCell::new() });
        }
        Ok(members)
    }

    fn visit_seq<A: SeqAccess<'t>>(self, mut list: A) -> Result<Vec<Node>, A::Error> {
        let mut members = Vec::new();
        while let Some(value) = list.next_element::<&RawValue>()? {
            if value.get().starts_with('{') {
                members.push(Node { key: 0..0, value: self.span(value), members: OnceCell::new() });
            }
        }
        Ok(members)
    }
}
