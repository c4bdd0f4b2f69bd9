//! Which kinds of event a gateway reports.

use std::ops::BitOr;
use std::str::FromStr;

/// The kinds of event that a worker reports. They decide the deep report's wired flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tracks(pub(crate) u8);

impl Tracks {
    /// Nothing is hooked up yet.
    pub const NONE: Self = Self(0);
    /// Provider errors.
    pub const ERRORS: Self = Self(1);
    /// Routing decisions.
    pub const ROUTING: Self = Self(2);
    /// Both.
    pub const ALL: Self = Self(3);

    pub(crate) fn contains(self, other: Self) -> bool {
        self | other == self
    }
}

impl BitOr for Tracks {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl FromStr for Tracks {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        match word {
            "errors" => Ok(Self::ERRORS),
            "routing" => Ok(Self::ROUTING),
            _ => Err("tracks may list only \"errors\" and \"routing\""),
        }
    }
}
