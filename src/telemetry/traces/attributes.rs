//! Builds a span's attributes.

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue};

use crate::base::digest::Digest;

/// A list of attributes. A value that is empty or unknown is left out, as the conventions ask.
#[derive(Clone, Default)]
pub struct Attributes(Vec<KeyValue>);

impl Attributes {
    pub fn text(&mut self, key: &str, text: &str) {
        if !text.is_empty() {
            self.push(key, Value::StringValue(text.to_owned()));
        }
    }

    pub fn texts(&mut self, key: &str, texts: &[impl AsRef<str>]) {
        if !texts.is_empty() {
            let values = texts.iter().map(|text| any_value(Value::StringValue(text.as_ref().to_owned()))).collect();
            self.push(key, Value::ArrayValue(ArrayValue { values }));
        }
    }

    /// Adds a digest in the short form that reports and headers show.
    pub fn digest(&mut self, key: &str, digest: Digest) {
        if digest != Digest::default() {
            self.push(key, Value::StringValue(digest.short()));
        }
    }

    pub fn count(&mut self, key: &str, count: impl Into<u64>) {
        self.push(key, Value::IntValue(count.into().try_into().unwrap_or(i64::MAX)));
    }

    pub fn amount(&mut self, key: &str, amount: Option<f64>) {
        if let Some(amount) = amount {
            self.push(key, Value::DoubleValue(amount));
        }
    }

    fn push(&mut self, key: &str, value: Value) {
        self.0.push(KeyValue { key: key.to_owned(), value: Some(any_value(value)), ..KeyValue::default() });
    }
}

impl From<Attributes> for Vec<KeyValue> {
    fn from(attributes: Attributes) -> Self {
        attributes.0
    }
}

fn any_value(value: Value) -> AnyValue {
    AnyValue { value: Some(value) }
}
