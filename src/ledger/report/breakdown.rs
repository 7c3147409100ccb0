//! The bill as one table, by any of day, tenant, agent and model. It has no bound, so its rows sum to its totals.

use std::collections::BTreeMap;
use std::ops::Range;
use std::str::FromStr;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::Figures;
use super::entry::RequestRecord;
use super::period::{Minute, Period, minute_of, start_of, timestamp};
use super::totals::Totals;
use super::workloads::WorkloadTable;

/// Something by which the bill can be broken down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    /// In UTC.
    Day,
    Tenant,
    Agent,
    Model,
}

/// Different dimensions, in the order of their columns. It is parsed from a list such as `day,tenant`.
#[derive(Clone, Debug)]
pub struct Dimensions(Vec<Dimension>);

/// The requests in a range of time, with one row for each combination of labels that has any.
#[derive(Debug)]
pub struct Breakdown {
    /// `None` where the range holds no request.
    pub period: Option<Period>,
    pub by: Vec<Dimension>,
    /// A row has one label for each of `by`.
    pub rows: BTreeMap<Vec<String>, Totals>,
    pub totals: Totals,
}

impl Dimension {
    const ALL: [Self; 4] = [Self::Day, Self::Tenant, Self::Agent, Self::Model];

    /// Its name in `--by`, which is also that of its column.
    pub fn name(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Tenant => "tenant",
            Self::Agent => "agent",
            Self::Model => "model",
        }
    }
}

impl Dimensions {
    /// Day, tenant, agent and model.
    pub fn all() -> Self {
        Self(Dimension::ALL.to_vec())
    }
}

impl FromStr for Dimensions {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut dimensions = Vec::new();
        for name in list.split(',').map(str::trim) {
            let Some(dimension) = Dimension::ALL.into_iter().find(|dimension| dimension.name() == name) else {
                return Err(format!("{name:?} is not one of day, tenant, agent and model"));
            };
            if dimensions.contains(&dimension) {
                return Err(format!("{name:?} is named twice"));
            }
            dimensions.push(dimension);
        }
        Ok(Self(dimensions))
    }
}

impl Breakdown {
    /// A table with no rows yet.
    pub fn new(range: &Range<Minute>, by: Dimensions) -> Self {
        Self { period: Period::of(range), by: by.0, rows: BTreeMap::new(), totals: Totals::default() }
    }

    /// Adds the workloads of a period that begins at `start`, and lies within one day.
    pub fn add_period(&mut self, start: Minute, workloads: &WorkloadTable) {
        let day = timestamp(start_of(start)).strftime("%F").to_string();
        for line in workloads.0.values() {
            let label = |dimension: &Dimension| match dimension {
                Dimension::Day => day.clone(),
                Dimension::Tenant => line.source.tenant.clone(),
                Dimension::Agent => line.source.agent_label(),
                Dimension::Model => line.source.model.clone(),
            };
            *self.rows.entry(self.by.iter().map(label).collect()).or_default() += line.totals;
            self.totals += line.totals;
        }
    }

    /// Adds a request that is in no summary yet.
    pub fn add_request(&mut self, request: &RequestRecord) {
        let mut workloads = WorkloadTable::default();
        workloads.count(request, Totals::of(request));
        self.add_period(minute_of(request.at), &workloads);
    }

    /// The names of the columns, in order.
    pub fn columns(&self) -> Vec<String> {
        let labels = self.by.iter().map(|dimension| dimension.name().to_owned());
        labels.chain(figures(Totals::default()).into_iter().map(|(name, _)| name)).collect()
    }

    /// The cells of each row, by the names of their columns and in their order.
    pub fn records(&self) -> impl Iterator<Item = Map<String, Value>> {
        self.rows.iter().map(|(labels, totals)| {
            let mut record = Map::new();
            for (dimension, label) in self.by.iter().zip(labels) {
                record.insert(dimension.name().to_owned(), label.as_str().into());
            }
            record.extend(figures(*totals));
            record
        })
    }
}

/// The figures that a report's JSON has for some requests. A table has no nesting, so `tokens.input` is `tokens_input`.
fn figures(totals: Totals) -> Map<String, Value> {
    let mut flat = Map::new();
    let Value::Object(fields) = json!(Figures(totals)) else { return flat };
    for (name, value) in fields {
        if let Value::Object(parts) = value {
            flat.extend(parts.into_iter().map(|(part, value)| (format!("{name}_{part}"), value)));
        } else {
            flat.insert(name, value);
        }
    }
    flat
}

/// Writes the rows one at a time, because there may be very many.
struct Records<'a>(&'a Breakdown);

impl Serialize for Records<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.records())
    }
}

impl Serialize for Breakdown {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Document<'a> {
            period: Option<Period>,
            by: Vec<&'static str>,
            totals: Map<String, Value>,
            rows: Records<'a>,
        }
        let by = self.by.iter().map(|dimension| dimension.name()).collect();
        Document { period: self.period, by, totals: figures(self.totals), rows: Records(self) }.serialize(serializer)
    }
}
