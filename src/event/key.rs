//! The names that tell one series of events from another.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};

use indexmap::Equivalent;

use super::field::Field;
use super::name::{OTHER, name, provider_of, served_name, word};
use super::types::GatewayReason;

/// The reasons that are the request's own doing, also with `_exceeded`. A fallback's reason is the host's own word.
const OWN_FAULTS: [&str; 8] = [
    "invalid_request",
    "unknown_model",
    "context_window",
    "context_length",
    "context_limit",
    "context_overflow",
    "content_policy",
    "content_filter",
];

/// Stores hold these numbers, so they must never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, strum::FromRepr)]
#[repr(u8)]
pub(crate) enum Kind {
    #[default]
    Decision = 0,
    Error = 1,
    Unanswered = 2,
}

/// Hashing, checking and the store's SQL all follow this one list of names.
macro_rules! key {
    ($($(#[$doc:meta])* $field:ident,)+) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) struct Key<T> {
            pub kind: Kind,
            /// Whether it is an answered call that does not end its request, such as a tool step.
            pub is_step: bool,
            $($(#[$doc])* pub $field: Option<T>,)+
        }

        /// The names' fields, which are also their columns.
        pub(crate) const NAME_FIELDS: [&str; NAME_COUNT] = [$(stringify!($field)),+];
        const NAME_COUNT: usize = [$(stringify!($field)),+].len();

        impl<T> Key<T> {
            pub(crate) fn names(&self) -> [Option<&T>; NAME_COUNT] {
                [$(self.$field.as_ref()),+]
            }

            pub(crate) fn from_names(kind: Kind, [$($field),+]: [Option<T>; NAME_COUNT]) -> Self {
                Self { kind, is_step: false, $($field),+ }
            }
        }
    };
}

key! {
    /// The model that answered or failed.
    model_id,
    provider,
    /// The model that the request was meant for. It is unknown where no worker had announced the route.
    requested_model_id,
    /// Why the call failed, why another model answered, or why no model did.
    reason,
    route,
    deployment,
    /// The model that the provider's reply names.
    served_model_id,
}

pub(crate) type SeriesKey<'a> = Key<&'a str>;
pub(crate) type OwnedKey = Key<String>;
/// Where each name lies in a text, which spares an allocation for each.
pub(crate) type PackedKey = Key<(u32, u32)>;

impl<T> Key<T> {
    pub(crate) fn map<'a, U>(&'a self, mut change: impl FnMut(&'a T) -> U) -> Key<U> {
        Key {
            is_step: self.is_step,
            ..Key::from_names(self.kind, self.names().map(|name| name.map(&mut change)))
        }
    }
}

impl<T: AsRef<str>> Key<T> {
    pub(crate) fn borrowed(&self) -> SeriesKey<'_> {
        self.map(AsRef::as_ref)
    }

    /// Whether it is a decision with a fallback reason, or by another model than was meant.
    pub(crate) fn is_fallback(&self) -> bool {
        let SeriesKey { kind, reason, model_id, requested_model_id, .. } = self.borrowed();
        kind == Kind::Decision
            && (reason.is_some() || requested_model_id.is_some_and(|meant| Some(meant) != model_id))
    }

    /// Whether the request itself was at fault, or was refused by the gateway's own rule. That counts against no model.
    pub(crate) fn is_own_fault(&self) -> bool {
        let word = self.reason.as_ref().map_or("", AsRef::as_ref);
        OWN_FAULTS.contains(&word.strip_suffix("_exceeded").unwrap_or(word))
            || self.gateway_reason() == Some(GatewayReason::Refused)
    }

    /// Whether it is the end of a client's request, answered or not.
    pub(crate) fn ends_request(&self) -> bool {
        self.kind != Kind::Error && !self.is_step
    }

    /// Whether it is a request that got no answer, through no fault of its own.
    pub(crate) fn is_lost(&self) -> bool {
        self.kind == Kind::Unanswered && !self.is_own_fault()
    }

    /// Why a request went unanswered, where no model is to blame.
    pub(crate) fn gateway_reason(&self) -> Option<GatewayReason> {
        self.reason.as_ref().filter(|_| self.kind == Kind::Unanswered)?.as_ref().parse().ok()
    }
}

impl<'a> SeriesKey<'a> {
    /// The length of all its names.
    pub(crate) fn bytes(self) -> usize {
        self.names().into_iter().flatten().map(|name| name.len()).sum()
    }

    /// Adds its names to `text`.
    pub(crate) fn pack(self, text: &mut String) -> PackedKey {
        self.map(|name| {
            let start = text.len();
            text.push_str(name);
            (start as u32, text.len() as u32)
        })
    }

    /// Replaces each name that is unfit to store.
    pub(crate) fn checked(self) -> Key<Cow<'a, str>> {
        let served_model_id = self.served_model_id.map(served_name);
        if served_model_id.as_deref() == Some(OTHER) && self.served_model_id != Some(OTHER) {
            Field::ServedModelId.warn_once();
        }
        let reason = self.reason.map(|text| word(text).into());
        Key { reason, served_model_id, ..self.map(|&text| name(text)) }
    }

    /// Replaces the served model with `other`, if there is one.
    pub(crate) fn with_other_served(self) -> Self {
        Self { served_model_id: self.served_model_id.and(Some(OTHER)), ..self }
    }

    pub(crate) fn with_provider(self) -> Self {
        Self { provider: self.provider.or_else(|| provider_of(self.model_id?)), ..self }
    }

    /// Puts `other` for each name that `admit` turns away. Only a fallback's reason is not from a closed set.
    /// Served models have a limit of their own.
    pub(crate) fn admitted(self, mut admit: impl FnMut(&str) -> bool) -> Self {
        let (is_closed, reason) = (self.kind != Kind::Decision, self.reason);
        let open = Self { reason: reason.filter(|_| !is_closed), served_model_id: None, ..self };
        let admitted = open.map(|&text| if admit(text) { text } else { OTHER });
        Self { reason: admitted.reason.or(reason), served_model_id: self.served_model_id, ..admitted }
    }

    /// Reduces the key to one of a few that always have room. None shows drift, since the model's name is lost.
    pub(crate) fn nameless(self) -> Self {
        let model_id = (self.kind != Kind::Unanswered).then_some(OTHER);
        Self {
            kind: self.kind,
            is_step: self.is_step,
            model_id,
            provider: model_id,
            requested_model_id: (self.kind != Kind::Error).then_some(OTHER),
            reason: self.admitted(|_| false).reason,
            ..Self::default()
        }
    }
}

impl PackedKey {
    pub(crate) fn unpack<'a>(&self, text: &'a str) -> SeriesKey<'a> {
        self.map(|&(start, end)| text.get(start as usize..end as usize).unwrap_or(OTHER))
    }
}

impl From<SeriesKey<'_>> for OwnedKey {
    fn from(key: SeriesKey<'_>) -> Self {
        key.map(|&text| text.into())
    }
}

impl<T: AsRef<str>> Hash for Key<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.names().into_iter().flatten().for_each(|text| state.write(text.as_ref().as_bytes()));
    }
}

impl Equivalent<OwnedKey> for SeriesKey<'_> {
    fn equivalent(&self, owned: &OwnedKey) -> bool {
        *self == owned.borrowed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fallback_has_a_reason_or_another_model() {
        for (meant, reason, is_fallback, is_own_fault) in [
            (None, None, false, false),
            (Some("a"), None, false, false),
            (Some("b"), None, true, false),
            (Some("a"), Some("rate_limit"), true, false),
            (Some("b"), Some("context_window_exceeded"), true, true),
            (Some("b"), Some("content_filter"), true, true),
            (Some("b"), Some("context_deadline_exceeded"), true, false),
            (Some("b"), Some("refused"), true, false),
        ] {
            let key = SeriesKey { model_id: Some("a"), requested_model_id: meant, reason, ..Key::default() };
            assert_eq!((key.is_fallback(), key.is_own_fault()), (is_fallback, is_own_fault), "{key:?}");
        }
    }

    #[test]
    fn a_refused_request_is_not_lost() {
        let is_lost =
            |word| SeriesKey { kind: Kind::Unanswered, reason: Some(word), ..Key::default() }.is_lost();
        assert_eq!(["gateway", "abandoned", "unknown_route", "budget", "server"].map(is_lost), [true; 5]);
        assert_eq!(["refused", "invalid_request"].map(is_lost), [false; 2]);
    }
}
