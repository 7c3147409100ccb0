use super::*;
use crate::cache::chain::SharedPrefix;
use crate::wire::prompt::ListPosition;

fn small_traffic() -> Traffic {
    Traffic::new(catalog(Api::Messages, 5, 100))
}

#[test]
fn an_agent_gets_counts_when_it_returns_and_is_planned_by_them_once_there_are_enough() {
    let mut traffic = small_traffic();
    traffic.converse(1, &[]);
    assert!(traffic.statistics.agent(AGENT).is_none());
    traffic.converse(7, &[]);
    assert_eq!(traffic.statistics.agent(AGENT).unwrap().conversations, 7.0);
    assert!(std::ptr::eq(traffic.statistics.workload(AGENT), &traffic.statistics.all));
    traffic.converse(1, &[]);
    assert_eq!((traffic.statistics.workload(AGENT).conversations, traffic.statistics.all.conversations), (8.0, 9.0));
}

#[test]
fn all_counts_fade_together() {
    let mut traffic = small_traffic();
    traffic.converse(512, &[0]);
    let Statistics { all, odds, servers, .. } = &traffic.statistics;
    assert_eq!([all.conversations, all.requests, all.tools["s0__job000"].used, odds.first_of_server], [256.0; 4]);
    assert!(servers.values().all(|server| server.offered == 256.0 && server.common));
}

#[test]
fn two_prefixes_that_end_at_one_place_see_the_same_pause() {
    let mut statistics = Statistics::default();
    let key = Some(Digest::of("prefix"));
    for at in [Time(0), Time(0) + minutes(20)] {
        statistics.apply(&Observation { at, shared: [None, key, key, None], ..Observation::default() });
    }
    let system = statistics.all.pauses(SharedPrefix::System);
    assert_eq!(system.counts, statistics.all.pauses(SharedPrefix::Tools).counts);
    assert_eq!((system.fresh, system.counts[0], system.count()), (1.0, 0.0, 2.0));
}

#[test]
fn a_workload_is_left_alone_only_after_a_trial_and_until_it_gains_again() {
    let mut traffic = small_traffic();
    let mut left_alone_after = |conversations: usize, optimized_dollars: f64| {
        for _ in 0..conversations {
            traffic.apply(&Observation { spent: Some((optimized_dollars, 1.0)), ..traffic.opening(&[]) });
        }
        traffic.statistics.all.left_alone
    };
    assert!(!left_alone_after(29, 1.1));
    assert!(left_alone_after(1, 1.1));
    assert!(left_alone_after(30, 0.9), "breaking even is not enough");
    assert!(!left_alone_after(30, 0.9));
}

#[test]
fn the_list_of_names_moves_behind_a_system_prompt_that_is_steadier_than_the_tools() {
    let mut traffic = small_traffic();
    traffic.converse(3, &[]);
    assert_eq!(traffic.layout().list_position, ListPosition::First);
    for count in 6..12 {
        traffic.catalog = catalog(Api::Messages, count, 100);
        traffic.converse(1, &[]);
    }
    assert_eq!(traffic.layout().list_position, ListPosition::Last);
}

#[test]
fn memory_stays_bounded_when_every_conversation_is_from_a_new_agent() {
    let mut traffic = small_traffic();
    for agent in 0..600_u32 {
        let seen = Observation { agent: Digest::of(agent.to_le_bytes()), ..traffic.opening(&[]) };
        traffic.apply(&seen);
        traffic.apply(&seen);
    }
    assert_eq!(traffic.statistics.agents.len(), 24);
    assert!(traffic.statistics.sightings.len() <= 512);
}
