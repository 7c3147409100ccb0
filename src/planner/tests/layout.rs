use super::*;

fn resident(flags: &[bool]) -> Vec<usize> {
    (0..flags.len()).filter(|&tool| flags[tool]).collect()
}

#[test]
fn a_few_small_tools_are_not_worth_a_loader() {
    assert_eq!(Traffic::new(catalog(Api::Messages, 5, 100)).layout().resident, [true; 5]);
}

#[test]
fn unused_tools_that_cannot_pay_for_the_loader_say_so() {
    let mut traffic = Traffic::new(catalog(Api::Messages, 3, 200));
    traffic.converse(200, &[]);
    assert_eq!(traffic.layout().reasons, [PlacementReason::LoaderWouldNotPay; 3]);
}

#[test]
fn a_large_catalog_is_deferred_from_the_first_conversation() {
    let layout = Traffic::with_100_tools().layout();
    assert_eq!(layout.resident, [false; 100]);
    assert_eq!(layout.reasons, [PlacementReason::TooLittleEvidence; 100]);
    assert!(!layout.searches);
}

#[test]
fn a_prompt_is_kept_long_enough_to_be_cached_if_the_tools_can_make_it_so() {
    let traffic = Traffic::with_100_tools();
    let kept_for = |automatic_minimum: f64| {
        let planner = Planner { rates: Rates { automatic_minimum, ..RATES }, ..traffic.planner() };
        let constraints = Constraints { pinned: &[None; 100], forced: &[], system_tokens: 500.0 };
        let reasons = planner.choose(&constraints, traffic.now).reasons;
        reasons.iter().filter(|reason| **reason == PlacementReason::CacheMinimum).count()
    };
    assert!((1..30).contains(&kept_for(2048.0)));
    assert_eq!([kept_for(0.0), kept_for(1e6)], [0, 0]);
}

#[test]
fn only_the_tools_that_are_used_often_become_resident() {
    let mut traffic = Traffic::with_100_tools();
    traffic.converse(40, &[7, 63]);
    let layout = traffic.layout();
    assert_eq!(resident(&layout.resident), [7, 63]);
    assert_eq!(layout.reasons[6..8], [PlacementReason::CalledRarely, PlacementReason::CalledOften]);
    assert!(!layout.changed);
}

#[test]
fn a_change_that_would_not_repay_its_write_waits_for_the_cache_to_expire() {
    let mut traffic = Traffic::with_100_tools();
    traffic.converse(20, &[]);
    let history = traffic.statistics.all.tools.get_mut("s0__job007").unwrap();
    history.used = 20.0;

    let constraints = Constraints { pinned: &[None; 100], forced: &[], system_tokens: 1e6 };
    let while_cached = traffic.planner().choose(&constraints, traffic.now);
    assert!(!while_cached.changed && !while_cached.resident[7]);
    assert_eq!(while_cached.reasons[7], PlacementReason::ChangeWouldNotPay);
    let once_expired = traffic.planner().choose(&constraints, traffic.now + minutes(120));
    assert!(once_expired.changed && once_expired.resident[7]);
}

#[test]
fn pins_hold_against_the_evidence_and_a_forced_tool_is_not_learned() {
    let mut traffic = Traffic::with_100_tools();
    traffic.converse(40, &[7]);
    let mut pinned = [None; 100];
    pinned[7] = Some(Pin::deferred(PlacementReason::Pinned));
    pinned[8] = Some(Pin::resident(PlacementReason::Harness));
    let constraints = Constraints { pinned: &pinned, forced: &[9], system_tokens: 0.0 };
    let layout = traffic.planner().choose(&constraints, traffic.now);
    assert_eq!(resident(&layout.resident), [8, 9]);
    assert_eq!(resident(&layout.learned), [8]);
    assert_eq!(layout.reasons[7..10], [PlacementReason::Pinned, PlacementReason::Harness, PlacementReason::InUse]);
}

#[test]
fn the_resident_tools_leave_room_for_ours_within_the_limit_of_the_api() {
    let mut traffic = Traffic::new(catalog(Api::Chat, 140, 10));
    traffic.converse(3, &(0..140).collect::<Vec<_>>());
    assert_eq!(resident(&traffic.layout().resident).len(), 125);
    let reasons = traffic.layout().reasons;
    assert_eq!(reasons.iter().filter(|reason| **reason == PlacementReason::ToolLimit).count(), 15);
}

#[test]
fn a_list_of_names_that_is_too_long_gives_way_to_search() {
    assert!(Traffic::new(catalog(Api::Messages, 5000, 300)).layout().searches);
}
