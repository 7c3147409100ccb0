//! The time range and growth that the reader chose, which every link and form passes on.

use maud::{Markup, html};

use crate::ledger::capacity::Growth;

/// What the reader asked to see.
#[derive(Clone)]
pub struct Selection {
    /// The start of the time range, as the reader wrote it.
    pub since: String,
    /// The end of the time range, as the reader wrote it.
    pub until: Option<String>,
    pub growth: Growth,
}

impl Default for Selection {
    fn default() -> Self {
        Self { since: "24h".to_owned(), until: None, growth: Growth::NONE }
    }
}

impl Selection {
    /// The same growth, over the range from `since` until now.
    pub(super) fn with_range(&self, since: &str) -> Self {
        Self { since: since.to_owned(), until: None, growth: self.growth }
    }

    /// A link to `path` that keeps this selection.
    pub(super) fn link(&self, path: &str) -> String {
        self.link_with(path, &[])
    }

    /// The same, with these parameters first.
    pub(super) fn link_with(&self, path: &str, parameters: &[(&str, &str)]) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        format!("{path}?{}", query.extend_pairs(parameters).extend_pairs(self.parameters()).finish())
    }

    /// The fields with which a form keeps this selection.
    pub(super) fn hidden_fields(&self) -> Markup {
        html! {
            @for (name, value) in self.parameters() { input type="hidden" name=(name) value=(value); }
        }
    }

    fn parameters(&self) -> Vec<(&'static str, String)> {
        let mut parameters = vec![("since", self.since.clone())];
        if let Some(until) = &self.until {
            parameters.push(("until", until.clone()));
        }
        if self.growth != Growth::NONE {
            parameters.push(("growth", self.growth.times().to_string()));
        }
        parameters
    }
}
