use super::*;

/// Traffic in which the best match with the user's words has always gone on to be used.
fn with_right_guesses(count: usize) -> Traffic {
    let mut traffic = Traffic::with_100_tools();
    for tool in 0..count {
        let preload = traffic.planner().preload(&format!("job{tool:03}"), |_| true);
        let mut seen = traffic.opening(&[tool]);
        seen.guesses = preload.guesses.iter().map(|(guess, weight)| (guess.rank, *weight)).collect();
        seen.uses[0].rank = Some(0);
        traffic.apply(&seen);
    }
    traffic
}

#[test]
fn matches_are_noted_but_not_loaded_until_guessing_has_worked() {
    let preload = with_right_guesses(2).planner().preload("please run job042", |_| true);
    let [(guess, _)] = &preload.guesses[..] else { panic!("one tool should match") };
    assert!(guess.is_of("s2__job042") && guess.rank == 0);
    assert!(preload.load.is_empty());
}

#[test]
fn once_guessing_works_a_match_is_loaded_unless_the_model_has_it() {
    let traffic = with_right_guesses(20);
    assert_eq!(traffic.planner().preload("please run job042", |_| true).load, [42]);
    assert!(traffic.planner().preload("please run job042", |_| false).load.is_empty());
}

#[test]
fn a_tool_is_loaded_with_the_one_that_it_usually_follows() {
    let mut traffic = Traffic::with_100_tools();
    traffic.converse(20, &[7, 63]);
    assert_eq!(traffic.planner().companions(&[7], |_| true), [63]);
    assert!(traffic.planner().companions(&[63], |_| true).is_empty());
    assert!(traffic.planner().companions(&[7, 63], |_| true).is_empty());
}
