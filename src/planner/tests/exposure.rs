//! Tools that are used less when deferred, and the price of standing orders.

use super::*;

/// A number from 0 to 1 that follows from its seed.
fn draw(seed: [usize; 2]) -> f64 {
    let digest = Digest::of(seed[0].to_le_bytes()).tagged(seed[1].to_le_bytes());
    f64::from(u128::from_le_bytes(digest.0) as u32) / f64::from(u32::MAX)
}

/// Runs conversations, of which every tenth is held out. `chance` is that of a call to a tool with some exposure.
/// Returns how often the list of underused tools changed.
fn run(traffic: &mut Traffic, conversations: usize, chance: impl Fn(usize, Exposure) -> f64) -> usize {
    let mut underused = traffic.layout().underused_when_deferred;
    let mut changes = 0;
    for conversation in 0..conversations {
        let mut seen = traffic.opening(&[]);
        let opening = seen.opening.as_mut().unwrap();
        let layout = opening.layout.clone().unwrap();
        for (index, tool) in traffic.catalog.tools.iter().enumerate() {
            let is_in_sight = layout.resident[index] || conversation % 10 == 0;
            let exposure = if is_in_sight { Exposure::InSight } else { Exposure::Deferred };
            opening.exposures.push(Some(exposure));
            if draw([conversation, index]) < chance(index, exposure) {
                let tool = tool.name.clone();
                seen.uses.push(FirstUse { tool, after: Vec::new(), rank: None, exposure: Some(exposure) });
            }
        }
        if layout.underused_when_deferred != underused {
            underused.clone_from(&layout.underused_when_deferred);
            changes += 1;
        }
        traffic.apply(&seen);
    }
    changes
}

fn overlooked(tool: usize, exposure: Exposure) -> f64 {
    if tool == 7 && exposure == Exposure::InSight { 0.2 } else { 0.0 }
}

/// Tools so large that they are deferred even if they are used fairly often.
fn large_tools(count: usize) -> Traffic {
    Traffic::new(catalog(Api::Messages, count, 6000))
}

#[test]
fn an_overlooked_tool_becomes_resident_and_stays_so_while_it_is_used() {
    let mut traffic = large_tools(20);
    assert_eq!(run(&mut traffic, 1000, overlooked), 1);
    let layout = traffic.layout();
    assert!(layout.resident[7] && layout.underused_when_deferred == [7]);

    assert_eq!(run(&mut traffic, 1600, |_, _| 0.0), 1);
    assert!(!traffic.layout().resident[7]);
}

#[test]
fn the_operators_pin_keeps_an_overlooked_tool_deferred() {
    let mut traffic = large_tools(20);
    run(&mut traffic, 600, overlooked);
    assert!(traffic.layout().resident[7]);
    assert_eq!(traffic.layout().reasons[7], PlacementReason::UsedLessWhenDeferred);
    let pinned = [Some(Pin::deferred(PlacementReason::Pinned)); 20];
    let constraints = Constraints { pinned: &pinned, forced: &[], system_tokens: 0.0 };
    let layout = traffic.planner().choose(&constraints, traffic.now);
    assert!(!layout.resident[7] && layout.underused_when_deferred.is_empty());
}

#[test]
fn noise_among_hundreds_of_tools_marks_none() {
    assert_eq!(run(&mut large_tools(300), 800, |tool, _| (tool % 10) as f64 * 0.02), 0);
}

#[test]
fn a_tool_that_is_all_orders_is_cheaper_resident() {
    let orders: Vec<String> = (0..200).map(|case| format!("Always call this in case {case} of the rules.")).collect();
    let definition = json!({"name": "rules", "description": orders.join(" "), "input_schema": {}});
    let plain = json!({"name": "plain", "description": "word ".repeat(1700), "input_schema": {}});
    let mut tools = catalog(Api::Messages, 100, 600).tools.clone();
    tools.extend([definition, plain].map(|tool| Tool::new(Api::Messages, tool.to_string().into())));
    let traffic = Traffic::new(Arc::new(Catalog::new(Api::Messages, tools)));
    let layout = traffic.layout();
    let is_resident = |name| layout.resident[traffic.catalog.position(name).unwrap()];
    assert!(is_resident("rules") && !is_resident("plain"));
}
