//! What an agent with rarely used servers pays on each cloud's route, directly and through the proxy.
//!
//! `WARMFRONT_SEEDS` and `WARMFRONT_CONVERSATIONS` make the run longer, and each bill is printed. Gemini's bill is the
//! same on Vertex, so only AI Studio's is run up.

use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::harness::*;

/// The agent's own tools, which do nearly all of its work.
const OWN_TOOLS: usize = 10;
/// The share of calls that go to one of the other tools.
const RARE_SHARE: f64 = 0.03;

#[tokio::test]
async fn rarely_used_servers_cost_at_most_a_third_with_messages() {
    assert_three_times_lower(&[Route::Invoke, Route::VertexClaude, Route::BedrockMessages], 4).await;
}

#[tokio::test]
async fn rarely_used_servers_cost_at_most_a_third_with_openais_apis() {
    assert_three_times_lower(&[Route::BedrockResponses, Route::BedrockChat], 4).await;
}

#[tokio::test]
async fn rarely_used_servers_cost_at_most_a_third_with_converse() {
    assert_three_times_lower(&[Route::Converse], 4).await;
}

#[tokio::test]
async fn rarely_used_servers_cost_at_most_a_third_with_gemini() {
    assert_three_times_lower(&[Route::Gemini], 4).await;
}

async fn assert_three_times_lower(routes: &[Route], usual_conversations: u64) {
    let seeds = number_from_environment("WARMFRONT_SEEDS", 1);
    let conversations = number_from_environment("WARMFRONT_CONVERSATIONS", usual_conversations);
    let mut too_dear = Vec::new();
    for &route in routes {
        // A client that sets no markers pays more directly, so a short run can leave it out.
        let has_markers = !matches!(route.api(), Api::Chat | Api::Gemini);
        let habits: &[bool] = if has_markers && seeds > 1 { &[true, false] } else { &[true] };
        for &marks in habits {
            for seed in 0..seeds {
                let (direct, proxied) = bills(route, marks, seed, conversations).await;
                let times = direct / proxied;
                println!(
                    "{route:?}, careful {marks}, seed {seed}: ${direct:.3} direct, ${proxied:.3}, {times:.2} times"
                );
                if times < 3.0 {
                    too_dear.push((route, marks, seed, times));
                }
            }
        }
    }
    assert!(too_dear.is_empty(), "{too_dear:?}");
}

#[tokio::test]
async fn the_reported_dollars_are_the_bill_for_each_model_and_region() {
    let ids = |route: Route| match route {
        Route::Invoke | Route::Converse => vec![
            "us-gov.anthropic.claude-sonnet-5-5",
            "anthropic.claude-haiku-4-5-20251001-v1:0",
            "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-opus-5-5",
        ],
        Route::BedrockMessages => vec!["anthropic.claude-sonnet-5-5"],
        Route::BedrockResponses | Route::BedrockChat => vec!["openai.gpt-5.5", "us.openai.gpt-6.1-sol"],
        Route::VertexClaude => vec!["claude-haiku-4-5@20251001"],
        _ => vec!["gemini-2.5-flash", "gemini-3-flash-preview", "gemini-3.1-pro-preview", "gemini-4-argon"],
    };
    agent_on_clouds()
        .only(|variant| variant.stream == (variant.route != Route::Invoke) && !variant.json_array)
        .run(async |fixture| {
            let route = fixture.route;
            let mut models = vec![route.model()];
            models.extend(ids(route).into_iter().map(String::from));
            if route == Route::Converse {
                models.extend(["us.amazon.nova-pro-v1:0", "global.amazon.nova-2-lite-v1:0"].map(String::from));
            }
            fixture.client.system += &prose(7_000);
            for (model, location) in models.iter().flat_map(|model| [(model, "global"), (model, "europe-west1")]) {
                let mut client = fixture.client_asking(&task::call(DEFERRED_TOOL));
                client.model.clone_from(model);
                client.location = location.into();
                if location == "global" || client.path().contains(location) {
                    println!("{model} in {location}");
                    client.finish().await;
                    fixture.assert_metrics_match_bill().await;
                }
            }
        })
        .await;
}

/// The dollars that the same conversations cost directly, and through a proxy that has its defaults and knows nothing.
async fn bills(route: Route, marks: bool, seed: u64, conversations: u64) -> (f64, f64) {
    let options = Options { no_records: true, ..Options::default() };
    let direct = Provider::with(options.clone()).await;
    let mut fixture = proxy_with("").provider(options).with_machine().start_on(route, seed % 2 == 1).await;
    let agent = &mut fixture.client;
    agent.habits.marks = marks;
    agent.system = format!("You are an operations assistant.{}", prose(500));
    // Chat Completions takes no more than 128 tools directly.
    agent.tools = (0..if route.api() == Api::Chat { 128 } else { 200 }).map(server_tool).collect();
    for number in 0..conversations {
        let number = seed * conversations + number;
        tokio::join!(
            converse(Client { address: direct.address(), ..fixture.client.clone() }, number),
            converse(fixture.client.clone(), number)
        );
        let pause = Duration::from_secs(45);
        direct.advance(pause);
        fixture.advance_clocks(pause);
    }
    fixture.assert_no_refusals();
    fixture.assert_metrics_match_bill().await;
    (direct.bill().dollars, fixture.provider.bill().dollars)
}

/// One task of two to four calls, which is the same for the same number.
async fn converse(mut client: Client, number: u64) {
    let mut random = StdRng::seed_from_u64(number);
    let mut tools = Vec::new();
    for _ in 0..random.random_range(2..=4) {
        let among = if random.random_bool(RARE_SHARE) { OWN_TOOLS..client.tools.len() } else { 0..OWN_TOOLS };
        tools.push(client.tools[random.random_range(among)].name.clone());
    }
    client.say(&format!("Case {number}.\n{}", tools.iter().map(|tool| task::call(tool)).collect::<String>()));
    let mut called = Vec::new();
    loop {
        let answer = client.send().await.unwrap_or_else(|failure| panic!("{failure}"));
        if answer.calls.is_empty() {
            break;
        }
        client.keep(&answer);
        client.give(&answer.calls, |call| format!("{} found 3 records.{}", call.name, prose(150)));
        called.extend(answer.calls.into_iter().map(|call| call.name));
    }
    assert_eq!(called, tools);
}

/// A tool of about 290 tokens, which is the mean of 206 tools of real MCP servers.
fn server_tool(index: usize) -> Tool {
    let mut tool = catalog::tool(index);
    let about = "Names the fields to return, in the order in which they are to come, with commas between them. ";
    tool.schema["properties"]["fields"] = json!({"type": "string", "description": about.repeat(4)});
    tool
}
