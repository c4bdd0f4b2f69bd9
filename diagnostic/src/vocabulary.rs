//! The closed sets of words that a diagnostic is made of.
//!
//! Stores hold the numbers, so a new word takes the next free one and none is ever renumbered.

use serde::{Serialize, Serializer};
use strum::{Display, EnumIter, EnumString, IntoEnumIterator, IntoStaticStr};

macro_rules! vocabulary {
    ($(#[$doc:meta])* $name:ident { $($(#[$extra:meta])* $word:ident = $number:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
        #[derive(Display, EnumIter, EnumString, IntoStaticStr)]
        #[serde(into = "&'static str")]
        #[strum(serialize_all = "snake_case")]
        #[non_exhaustive]
        #[allow(missing_docs, reason = "each word says what it is")]
        pub enum $name {
            $($(#[$extra])* $word = $number,)+
        }

        impl $name {
            /// The word as users see it.
            pub fn as_str(self) -> &'static str {
                self.into()
            }
        }
    };
}

vocabulary! {
    /// Where in a conversation the request was made.
    Stage { Unrecognized = 0, #[default] Initial = 1, FollowUp = 2, Delegation = 3, }
}

vocabulary! {
    /// The API that was called.
    Endpoint { #[default] Unrecognized = 0, ChatCompletions = 1, Responses = 2, Messages = 3, Models = 4, }
}

vocabulary! {
    /// A coarse tag for the provider, safe to log whatever its name.
    ProviderTag { #[default] Other = 0, Grok = 1, Openai = 2, Cloudflare = 3, }
}

vocabulary! {
    /// A coarse tag for the model, safe to log whatever its name.
    ModelTag { #[default] Other = 0, Grok = 1, GptOss = 2, }
}

vocabulary! {
    /// What the request said of tool use.
    ToolChoice { Unrecognized = 0, Auto = 1, None = 2, Required = 3, #[default] Omitted = 4, }
}

vocabulary! {
    /// The kind of one input item.
    ItemType {
        #[default] Unrecognized = 0,
        Message = 1,
        Reasoning = 2,
        FunctionCall = 3,
        FunctionCallOutput = 4,
        WebSearch = 5,
        XSearch = 6,
    }
}

vocabulary! {
    /// How the request failed: with a status, in mid-stream, or with no response at all.
    Failure { Unrecognized = 0, #[default] Http = 1, Stream = 2, Transport = 3, }
}

vocabulary! {
    /// What the provider called the error, by its exact public type.
    ErrorClass {
        #[default] Unrecognized = 0,
        InvalidRequest = 1,
        Authentication = 2,
        ModelAccess = 3,
        RateLimit = 4,
        Server = 5,
    }
}

vocabulary! {
    /// What went wrong, from the provider's code or a known phrase.
    ErrorCode {
        #[default] Unrecognized = 0,
        InvalidToolSchema = 1,
        UnsupportedParameter = 2,
        MissingToolOutput = 3,
        ContextLimit = 4,
        ModelAccess = 5,
        RateLimit = 6,
        QuotaExhausted = 7,
        InvalidCredentials = 8,
        Overloaded = 9,
        Timeout = 10,
        ContentPolicy = 11,
        Truncated = 12,
        EmptyResponse = 13,
    }
}

vocabulary! {
    /// The family of the request field that the provider objected to.
    Parameter {
        #[default] Unrecognized = 0,
        Tools = 1,
        Input = 2,
        Messages = 3,
        Model = 4,
        TokenLimit = 5,
        ToolChoice = 6,
        Other = 7,
    }
}

vocabulary! {
    /// The one word to group errors by, and to pass on as a fallback's reason.
    Reason {
        #[default] Unrecognized = 0,
        InvalidRequest = 1,
        Authentication = 2,
        ModelAccess = 3,
        RateLimit = 4,
        Billing = 5,
        Server = 6,
        Transport = 7,
    }
}

/// A set of [`ItemType`]s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ItemTypes(u8);

impl ItemTypes {
    /// Adds one kind.
    pub fn insert(&mut self, kind: ItemType) {
        self.0 |= 1 << kind as u8;
    }

    /// The kinds in the set.
    pub fn iter(self) -> impl Iterator<Item = ItemType> {
        ItemType::iter().filter(move |kind| self.0 & (1 << *kind as u8) != 0)
    }
}

impl Serialize for ItemTypes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}
