//! What a row of a table is about.

use super::scan::Source;
use crate::event::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Subject<'a> {
    Gateway,
    Route(&'a str),
    Model(&'a str),
    /// A model, and one of its deployments.
    Deployment(&'a str, &'a str),
}

impl<'a> Subject<'a> {
    /// All that a source counts for. A fallback concerns both the model that answered and the one that was meant.
    pub(crate) fn of(source: &Source<'a>) -> impl Iterator<Item = Self> + use<'a> {
        let (key, model) = (source.key, source.key.model_id.as_deref());
        let subjects = [
            Some(Self::Gateway),
            key.route.as_deref().map(Self::Route),
            model.map(Self::Model),
            source.meant.filter(|&meant| Some(meant) != model).map(Self::Model),
            model.zip(key.deployment.as_deref()).map(|(model, name)| Self::Deployment(model, name)),
        ];
        subjects.into_iter().flatten()
    }

    /// The gateway and routes are measured by requests, and models and deployments by calls.
    pub(crate) fn is_of_requests(self) -> bool {
        matches!(self, Self::Gateway | Self::Route(_))
    }

    pub(crate) fn has(self, source: &Source<'_>) -> bool {
        Subject::of(source).any(|subject| subject == self)
    }

    /// Whether a source that it [`has`](Self::has) stands for calls that were answered there.
    pub(crate) fn answered_calls(self, source: &Source<'_>) -> bool {
        source.key.kind == Kind::Decision
            && !matches!(self, Self::Model(model) if source.key.model_id.as_deref() != Some(model))
    }

    /// Whether such a source counts among its answers. A step answers a call, but no request.
    pub(crate) fn answered(self, source: &Source<'_>) -> bool {
        self.answered_calls(source) && !(source.key.is_step && self.is_of_requests())
    }

    /// Whether such a source stands for calls that a fallback answered in its place.
    pub(crate) fn fell_back(self, source: &Source<'_>) -> bool {
        let is_own = match self {
            Self::Gateway | Self::Route(_) => true,
            Self::Model(model) => source.meant == Some(model),
            // No event says which deployment a request was meant for.
            Self::Deployment(..) => false,
        };
        is_own && source.is_fallback()
    }
}
