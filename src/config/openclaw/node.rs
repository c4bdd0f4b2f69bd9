//! A JSON tree that, unlike `serde_json::Value`, keeps key order: the last of two aliases wins.

use std::fmt;

use indexmap::IndexMap;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::ConfigError;

/// Bounds every recursion over a config, across all its files.
const MAX_DEPTH: usize = 128;

pub(super) enum Node {
    /// What a failed look-up gives, so that look-ups chain.
    Absent,
    /// A number or null: no setting that we read is one.
    Other,
    Bool(bool),
    Text(String),
    List(Vec<Node>),
    Map(Box<IndexMap<String, Node>>),
}

impl Node {
    /// Parses a file whose value goes `depth` levels below the root. The error completes "the file …".
    pub fn parse(text: &str, depth: usize) -> Result<Self, String> {
        // Only `from_str` refuses trailing text, and it takes no seed: depth is settled afterwards.
        let Json5File(node) = json5::from_str(text).map_err(|error| {
            let place = error.position().map(|position| format!(" at {position}")).unwrap_or_default();
            match error.code() {
                Some(code) => format!("is not valid JSON5 ({code}{place})"),
                None if error.to_string().starts_with(&too_deep()) => too_deep(),
                None => format!("is not valid JSON5 (bad number or escape{place})"),
            }
        })?;
        if depth + node.height() > MAX_DEPTH { Err(too_deep()) } else { Ok(node) }
    }

    pub fn from_value(value: &serde_json::Value) -> Result<Self, ConfigError> {
        Levels(MAX_DEPTH)
            .deserialize(value)
            .map_err(|_| ConfigError::Unreadable(format!("it {}", too_deep())))
    }

    /// The value at a dotted path.
    pub fn at(&self, path: &str) -> &Node {
        path.split('.').fold(self, |node, key| match node {
            Node::Map(map) => map.get(key).unwrap_or(&Node::Absent),
            _ => &Node::Absent,
        })
    }

    pub fn text(&self) -> Option<&str> {
        if let Node::Text(text) = self { Some(text) } else { None }
    }

    pub fn is(&self, flag: bool) -> bool {
        matches!(self, Node::Bool(value) if *value == flag)
    }

    pub fn items(&self) -> &[Node] {
        if let Node::List(items) = self { items } else { &[] }
    }

    pub fn entries(&self) -> impl DoubleEndedIterator<Item = (&str, &Node)> {
        let map = if let Node::Map(map) = self { Some(map.iter()) } else { None };
        map.into_iter().flatten().map(|(key, node)| (key.as_str(), node))
    }

    /// Lays `over` on this value: maps merge, lists are joined, anything else is replaced.
    pub fn merge(&mut self, over: Node) {
        match (self, over) {
            (Node::Map(map), Node::Map(over)) => {
                over.into_iter().for_each(|(key, node)| map.entry(key).or_insert(Node::Absent).merge(node));
            }
            (Node::List(items), Node::List(more)) => items.extend(more),
            (node, over) => *node = over,
        }
    }

    fn height(&self) -> usize {
        let children = self.items().iter().chain(self.entries().map(|(_, node)| node));
        children.map(|child| child.height() + 1).max().unwrap_or(0)
    }
}

fn too_deep() -> String {
    format!("is nested more than {MAX_DEPTH} levels deep")
}

struct Json5File(Node);

impl<'de> serde::Deserialize<'de> for Json5File {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Levels(MAX_DEPTH).deserialize(deserializer).map(Json5File)
    }
}

/// Builds a node that may hold this many more levels.
#[derive(Clone, Copy)]
struct Levels(usize);

impl Levels {
    fn below<E: Error>(self) -> Result<Self, E> {
        self.0.checked_sub(1).map(Levels).ok_or_else(|| E::custom(too_deep()))
    }
}

impl<'de> DeserializeSeed<'de> for Levels {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! visit_numbers {
    ($($method:ident: $number:ty),*) => {
        $(fn $method<E>(self, _: $number) -> Result<Node, E> {
            Ok(Node::Other)
        })*
    };
}

impl<'de> Visitor<'de> for Levels {
    type Value = Node;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    visit_numbers!(visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Other)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Node, E> {
        Ok(Node::Bool(flag))
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(Node::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let below = self.below()?;
        let items = std::iter::from_fn(|| access.next_element_seed(below).transpose());
        items.collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let below = self.below()?;
        let mut map = IndexMap::new();
        while let Some(key) = access.next_key()? {
            map.insert(key, access.next_value_seed(below)?);
        }
        Ok(Node::Map(map.into()))
    }
}
