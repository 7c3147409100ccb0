//! Bets on the long lifetime never make a workload much dearer than going direct.

use crate::harness::*;

/// The pauses teach the planner that the long lifetime pays, and then grow too long for it, so that every bet is lost.
#[tokio::test]
async fn lost_bets_stay_within_one_percent_of_the_direct_bill() {
    let mut fixture = proxy_with(ALL_RESIDENT).with_machine().start(Api::Messages, false).await;
    fixture.client.habits.marks = true;
    let direct = Client { address: fixture.provider.address(), key: "sk-direct".into(), ..fixture.client.clone() };
    let mut bills = [0.0; 2];
    for conversation in 0..110 {
        let mut clients = [fixture.client.clone(), direct.clone()];
        for turn in 0..3 {
            for (client, bill) in clients.iter_mut().zip(&mut bills) {
                let before = fixture.provider.bill().dollars;
                client.run(&format!("Conversation {conversation}, turn {turn}. {}", prose(300))).await;
                *bill += fixture.provider.bill().dollars - before;
            }
        }
        let has_long_lifetime = fixture.provider.bill().of("cache_write_1h") > 0;
        let minutes = if has_long_lifetime { 90 } else { 10 };
        fixture.advance_clocks(Duration::from_mins(minutes));
    }
    let [through_us, directly] = bills;
    assert!(fixture.provider.bill().of("cache_write_1h") > 0, "no bet was ever made");
    assert!(through_us < directly * 1.01, "{through_us} against {directly}");
}
