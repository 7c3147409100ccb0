//! Makes the workloads of a format-1 summary sum to its totals.
//!
//! Format 1 dropped all but the 200 heaviest workloads, and left refused requests out of them. But it also had a table of
//! tenants and one of models, which say much about what is missing.

use foldhash::HashMap;

use crate::ledger::report::source::{OTHER, Source};
use crate::ledger::report::summary::Summary;
use crate::ledger::report::totals::Totals;
use crate::ledger::report::workloads::{WorkloadSums, WorkloadTable};

/// Adds lines for the requests that no workload holds. A summary of format 2 has none.
pub(super) fn add_trimmed_requests(summary: &mut Summary, tenants: Vec<WorkloadSums>, models: Vec<WorkloadSums>) {
    let mut missing = summary.workloads.0.values().fold(summary.totals, |rest, line| rest.without(line.totals));
    if missing.requests == 0 {
        return;
    }
    let tenants = remainders(tenants, &summary.workloads, |source| source.tenant.clone());
    let models = remainders(models, &summary.workloads, |source| (source.upstream.clone(), source.model.clone()));
    for line in combine(tenants, models) {
        // The tables were trimmed independently, so in a flood they can contradict each other. The totals are right.
        if fits_in(&line.totals, &missing) {
            missing = missing.without(line.totals);
            summary.workloads.add_totals(line.source.with_other_agent(), line.totals);
        }
    }
    if missing.requests > 0 {
        let source = if missing.reached_model() > 0 { Source::other() } else { Source::default() };
        summary.workloads.add_totals(source, missing);
    }
}

/// What is left of each line when the workloads with the same name are taken away, where anything is.
fn remainders<Name: Eq + std::hash::Hash>(
    mut lines: Vec<WorkloadSums>,
    workloads: &WorkloadTable,
    name_of: impl Fn(&Source) -> Name,
) -> Vec<WorkloadSums> {
    let mut listed = HashMap::<Name, Totals>::default();
    for line in workloads.0.values() {
        *listed.entry(name_of(&line.source)).or_default() += line.totals;
    }
    for line in &mut lines {
        line.totals = line.totals.without(listed.remove(&name_of(&line.source)).unwrap_or_default());
    }
    lines.retain(|line| line.totals.requests > 0);
    lines
}

/// Which tenant used which model is known only if there is just one of either. Otherwise we keep the tenants.
fn combine(mut tenants: Vec<WorkloadSums>, mut models: Vec<WorkloadSums>) -> Vec<WorkloadSums> {
    let requests = |lines: &[WorkloadSums]| lines.iter().map(|line| line.totals.requests).sum::<u64>();
    let are_the_same_requests = requests(&tenants) == requests(&models);
    if are_the_same_requests && let [only] = tenants.as_slice() {
        for line in &mut models {
            line.source.tenant.clone_from(&only.source.tenant);
        }
        return models;
    }
    let (upstream, model) = match models.as_slice() {
        [only] if are_the_same_requests => (only.source.upstream.as_str(), only.source.model.as_str()),
        _ => (OTHER, OTHER),
    };
    for line in &mut tenants {
        upstream.clone_into(&mut line.source.upstream);
        model.clone_into(&mut line.source.model);
    }
    tenants
}

fn fits_in(part: &Totals, whole: &Totals) -> bool {
    const ROUNDING: f64 = 1e-7;
    part.requests <= whole.requests && part.dollars <= whole.dollars + ROUNDING
}

#[cfg(test)]
mod tests {
    use super::*;

    /// So many requests of a dollar each.
    fn line(tenant: &str, model: &str, requests: u64) -> WorkloadSums {
        let source = Source { tenant: tenant.into(), model: model.into(), ..Source::default() };
        WorkloadSums::new(source, Totals { requests, priced: requests, dollars: requests as f64, ..Totals::default() })
    }

    /// The added lines, where ten requests were made and the one workload that was kept has four of them.
    fn added(tenants: &[(&str, u64)], models: &[(&str, u64)]) -> Vec<String> {
        let mut summary = Summary { totals: line("", "", 10).totals, ..Summary::default() };
        let kept = line("acme", "large", 4);
        summary.workloads.add_totals(kept.source, kept.totals);
        let tenants = tenants.iter().map(|(tenant, requests)| line(tenant, "any", *requests)).collect();
        let models = models.iter().map(|(model, requests)| line("any", model, *requests)).collect();
        add_trimmed_requests(&mut summary, tenants, models);

        let added = summary.workloads.0.values().filter(|line| line.source.is_other_agent());
        let mut lines: Vec<_> = added
            .map(|line| format!("{} {} ${}", line.source.tenant, line.source.model, line.totals.dollars))
            .collect();
        lines.sort();
        lines
    }

    #[test]
    fn trimmed_requests_keep_what_is_known_of_their_tenant_and_model() {
        let (two_tenants, two_models) = ([("acme", 5), ("globex", 5)], [("large", 6), ("small", 4)]);
        assert_eq!(added(&[("acme", 10)], &two_models), ["acme large $2", "acme small $4"]);
        assert_eq!(added(&two_tenants, &[("large", 10)]), ["acme large $1", "globex large $5"]);
        assert_eq!(added(&two_tenants, &two_models), ["acme (other) $1", "globex (other) $5"]);
    }

    #[test]
    fn tables_that_were_trimmed_too_or_contradict_the_totals_still_sum_to_them() {
        assert_eq!(added(&[("acme", 5)], &[("large", 10)]), ["(other) (other) $5", "acme (other) $1"]);
        assert_eq!(added(&[("globex", 9)], &[("large", 10)]), ["(other) (other) $6"]);
    }
}
