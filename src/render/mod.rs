//! Puts history into sentences and onto the page.

mod page;
mod sentences;
mod story;

pub(crate) use page::{Query, content_security_policy, live_page, page_without_history, saved_page};
pub(crate) use story::Fact;
