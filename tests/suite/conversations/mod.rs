//! A conversation with hidden turns goes on, whatever happens to its client, its history or the proxy.

mod changed_settings;
mod edited_history;
mod entitlement;
mod forks_and_retries;
mod long_chains;
mod provider_held_history;
mod providers_rules;
mod random;
mod rare_histories;
mod refusals;
mod restarts_and_lost_state;

use crate::harness::*;

/// Gives the conversation two hidden turns in a row, text after a call, and a load beside a call.
async fn run_mixed_hidden_turns(fixture: &mut Fixture) {
    fixture.script([
        thinks_then([Block::load(&["crm__list_deals"])]),
        thinks_then([Block::text("Nearly there."), Block::load(&[DEFERRED_TOOL])]),
        thinks_then([call_to(DEFERRED_TOOL), Block::text("That should do it.")]),
    ]);
    fixture.assert_can_call(DEFERRED_TOOL).await;
    assert_eq!(
        fixture.client.run(&(task::call(RESIDENT_TOOL) + &task::ahead(OTHER_DEFERRED_TOOL))).await.called(),
        [RESIDENT_TOOL]
    );
    fixture.assert_goes_on().await;
}
