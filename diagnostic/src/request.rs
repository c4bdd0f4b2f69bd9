//! The shape of a request, read in one pass that keeps nothing of its content.

use serde::Deserialize;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess};
use serde_json::Value;

use super::json::{Lenient, Reader};
use super::{Endpoint, ItemType, ItemTypes, ToolChoice};

const MAX_TOOLS: u8 = 64;
const MAX_ITEMS: u16 = 256;

/// Counts and kinds of what a chat completions, responses or messages request holds.
///
/// It is small and `Copy`, so it can outlive a request body that has been sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RequestShape {
    pub(super) endpoint: Endpoint,
    pub(super) stream: bool,
    pub(super) tool_count: u8,
    pub(super) tool_choice: ToolChoice,
    pub(super) items: Items,
}

impl RequestShape {
    /// Reads a request body without building a tree. One that is not JSON has an unrecognized shape.
    pub fn from_bytes(request: &[u8]) -> Self {
        Lenient(Request).document(request).flatten().unwrap_or_else(Self::unrecognized)
    }

    /// Reads a request body that is decoded already.
    pub fn from_json(request: &Value) -> Self {
        Lenient(Request).deserialize(request).ok().flatten().unwrap_or_else(Self::unrecognized)
    }

    fn unrecognized() -> Self {
        Self { tool_choice: ToolChoice::Unrecognized, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Items {
    pub count: u16,
    pub types: ItemTypes,
    pub opaque_state: bool,
    /// Whether one held a block that only the messages format has.
    has_blocks: bool,
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
enum RequestKey {
    Content,
    EncryptedContent,
    Input,
    Messages,
    Role,
    Stream,
    #[serde(alias = "anthropic_version", alias = "stop_sequences")]
    System,
    ToolCalls,
    ToolChoice,
    #[serde(alias = "functions")]
    Tools,
    Type,
    #[serde(other)]
    Other,
}

struct Request;

impl<'de> Reader<'de> for Request {
    type Output = Option<RequestShape>;

    fn map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Output, A::Error> {
        let mut shape = RequestShape::default();
        let (mut input, mut messages, mut is_anthropic) = (None, None, false);
        while let Some(key) = map.next_key()? {
            match key {
                RequestKey::Input => input = map.next_value_seed(Lenient(ItemList))?,
                RequestKey::Messages => messages = map.next_value_seed(Lenient(ItemList))?,
                RequestKey::Stream => shape.stream = map.next_value_seed(Lenient(IsTrue))?,
                RequestKey::Tools => {
                    shape.tool_count = shape.tool_count.max(map.next_value_seed(Lenient(Count))?)
                }
                RequestKey::ToolChoice => shape.tool_choice = map.next_value_seed(Lenient(Choice))?,
                key => {
                    is_anthropic |= matches!(key, RequestKey::System);
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
        (shape.endpoint, shape.items) = match (input, messages) {
            (Some(items), _) => (Endpoint::Responses, items),
            (None, Some(items)) if is_anthropic || items.has_blocks => (Endpoint::Messages, items),
            (None, Some(items)) => (Endpoint::ChatCompletions, items),
            (None, None) => Default::default(),
        };
        Ok(Some(shape))
    }
}

struct ItemList;

impl<'de> Reader<'de> for ItemList {
    type Output = Option<Items>;

    fn text(self, _: &str) -> Option<Items> {
        let mut items = Items { count: 1, ..Items::default() };
        items.types.insert(ItemType::Message);
        Some(items)
    }

    fn list<A: SeqAccess<'de>>(self, mut list: A) -> Result<Option<Items>, A::Error> {
        let mut items = Items::default();
        while items.count < MAX_ITEMS {
            let Some(is_known) = list.next_element_seed(Lenient(Item(&mut items)))? else {
                return Ok(Some(items));
            };
            if !is_known {
                items.types.insert(ItemType::Unrecognized);
            }
            items.count += 1;
        }
        while list.next_element::<IgnoredAny>()?.is_some() {}
        Ok(Some(items))
    }
}

/// Adds one item's kinds, and says whether it had a known one.
struct Item<'a>(&'a mut Items);

impl<'de> Reader<'de> for Item<'_> {
    type Output = bool;

    fn map<A: MapAccess<'de>>(self, mut map: A) -> Result<bool, A::Error> {
        let (mut by_type, mut by_role) = (None, None);
        while let Some(key) = map.next_key()? {
            match key {
                RequestKey::Type => by_type = map.next_value_seed(Lenient(ShortText(item_type)))?,
                RequestKey::Role => by_role = map.next_value_seed(Lenient(ShortText(role_type)))?,
                RequestKey::Content => map.next_value_seed(Lenient(Blocks(self.0)))?,
                RequestKey::EncryptedContent => {
                    self.0.opaque_state |=
                        map.next_value_seed(Lenient(ShortText(|text| !text.is_empty())))?;
                }
                RequestKey::ToolCalls => {
                    if map.next_value_seed(Lenient(Count))? > 0 {
                        self.0.types.insert(ItemType::FunctionCall);
                    }
                }
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(by_type.or(by_role).map(|kind| self.0.types.insert(kind)).is_some())
    }
}

fn item_type(name: &str) -> Option<ItemType> {
    Some(match name {
        "message" => ItemType::Message,
        "reasoning" => ItemType::Reasoning,
        "function_call" => ItemType::FunctionCall,
        "function_call_output" => ItemType::FunctionCallOutput,
        "web_search_call" => ItemType::WebSearch,
        "x_search_call" => ItemType::XSearch,
        _ => ItemType::Unrecognized,
    })
}

fn role_type(role: &str) -> Option<ItemType> {
    match role {
        "system" | "developer" | "user" | "assistant" => Some(ItemType::Message),
        "tool" | "function" => Some(ItemType::FunctionCallOutput),
        _ => None,
    }
}

fn block_type(name: &str) -> Option<ItemType> {
    match name {
        "thinking" | "redacted_thinking" => Some(ItemType::Reasoning),
        "tool_use" => Some(ItemType::FunctionCall),
        "tool_result" => Some(ItemType::FunctionCallOutput),
        "web_search_tool_result" => Some(ItemType::WebSearch),
        _ => None,
    }
}

/// Adds the kinds of a message's content blocks.
struct Blocks<'a>(&'a mut Items);

impl<'de> Reader<'de> for Blocks<'_> {
    type Output = ();

    fn list<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while let Some(kind) = list.next_element_seed(Lenient(Typed(block_type)))? {
            if let Some(kind) = kind {
                self.0.types.insert(kind);
                self.0.has_blocks = true;
            }
        }
        Ok(())
    }
}

struct Choice;

impl<'de> Reader<'de> for Choice {
    type Output = ToolChoice;

    fn flag(self, _: bool) -> ToolChoice {
        ToolChoice::Unrecognized
    }

    fn number(self, _: f64) -> ToolChoice {
        ToolChoice::Unrecognized
    }

    fn text(self, word: &str) -> ToolChoice {
        match word {
            "auto" => ToolChoice::Auto,
            "none" => ToolChoice::None,
            "required" | "any" => ToolChoice::Required,
            _ => ToolChoice::Unrecognized,
        }
    }

    fn list<A: SeqAccess<'de>>(self, list: A) -> Result<ToolChoice, A::Error> {
        Count.list(list).map(|_| ToolChoice::Unrecognized)
    }

    fn map<A: MapAccess<'de>>(self, map: A) -> Result<ToolChoice, A::Error> {
        Ok(Typed(|word| Some(Choice.text(word))).map(map)?.unwrap_or(ToolChoice::Unrecognized))
    }
}

/// Reduces a string.
struct ShortText<T>(fn(&str) -> T);

impl<T: Default> Reader<'_> for ShortText<T> {
    type Output = T;

    fn text(self, word: &str) -> T {
        self.0(word)
    }
}

/// Reduces an object's `type`.
struct Typed<T>(fn(&str) -> T);

impl<'de, T: Default> Reader<'de> for Typed<T> {
    type Output = T;

    fn map<A: MapAccess<'de>>(self, mut map: A) -> Result<T, A::Error> {
        let mut kind = T::default();
        while let Some(key) = map.next_key()? {
            match key {
                RequestKey::Type => kind = map.next_value_seed(Lenient(ShortText(self.0)))?,
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(kind)
    }
}

/// Counts a list, up to the most tools that are counted.
struct Count;

impl<'de> Reader<'de> for Count {
    type Output = u8;

    fn list<A: SeqAccess<'de>>(self, mut list: A) -> Result<u8, A::Error> {
        let mut count = 0;
        while list.next_element::<IgnoredAny>()?.is_some() {
            count = MAX_TOOLS.min(count + 1);
        }
        Ok(count)
    }
}

struct IsTrue;

impl Reader<'_> for IsTrue {
    type Output = bool;

    fn flag(self, flag: bool) -> bool {
        flag
    }
}
