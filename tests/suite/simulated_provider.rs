//! The simulated provider judges the proxy, so these check that it refuses what the real ones refuse.

use crate::{harness::*, support::json::push};

const TOOL: &str = "crm__get_deals";

async fn refusal(client: &Client, edit: impl FnOnce(&mut Value)) -> String {
    let mut body = client.request();
    edit(&mut body);
    let failure = client.send_body(&body).await.expect_err("the request should be refused");
    assert_eq!(failure.response.status, 400);
    failure.response.text()
}

const INLINE_TOOLS: &str = "inline-tools-2026-09-15";

/// A client with three tools, and with a greeting not yet sent.
fn greeting(api: Api, model: &str, provider: &Provider) -> Client {
    let mut client = Client::new(api, provider.address()).with_tools(catalog::tools(3));
    client.model = model.into();
    client.say("Hello.");
    client
}

fn claude(provider: &Provider) -> Client {
    greeting(Api::Messages, Api::Messages.model(), provider)
}

fn tool_removal(tool: &Tool) -> Value {
    let removal = json!({"type": "tool_removal", "tool": {"type": "tool_reference", "name": tool.name}});
    json!({"role": "system", "content": [removal]})
}

/// A conversation whose last block is a reference to its deferred second tool.
async fn after_a_load(provider: &Provider) -> Client {
    let mut client = claude(provider);
    client.tools[1].extra = json!({"defer_loading": true});
    provider.script([Reply::blocks([Block::call(&client.tools[0].name, "{}")])]);
    client.step().await;
    client.history[2]["content"][0]["content"] = json!([{"type": "tool_reference", "tool_name": client.tools[1].name}]);
    client
}

async fn after_a_task(api: Api, provider: &Provider) -> Client {
    let mut client = Client::new(api, provider.address()).with_tools(catalog::tools(20));
    client.run(&task::call(TOOL)).await;
    client.say("Thanks.");
    client
}

#[tokio::test]
async fn every_habit_finishes_a_task_directly() {
    let provider = Provider::start().await;
    let lossy = Habits { drops_fields: true, reorders_blocks: true, respells_arguments: true, ..Habits::default() };
    let stateful = Habits { server_state: true, marks: true, ..Habits::default() };
    let referring = Habits { item_references: true, shuffles_tools: true, skips_usage: true, ..Habits::default() };
    for habits in [Habits::default(), lossy, stateful, referring, Habits { strips_thinking: true, ..lossy }] {
        for (api, stream) in Api::ways() {
            let client = Client::new(api, provider.address()).streamed(stream);
            let mut client = client.with_tools(catalog::tools(20)).with_habits(habits);
            let outcome = client.run(&(task::call("get_deals") + &task::also("crm__list_deals"))).await;
            assert_eq!(outcome.called(), [TOOL, "crm__list_deals"]);
            assert!(outcome.text().contains("crm__get_deals found 3 records"));
            assert_eq!(client.run(&task::call("list_issues")).await.called(), ["tracker__list_issues"]);
        }
    }
}

#[tokio::test]
async fn a_changed_prefix_breaks_a_signature_and_a_new_order_does_not() {
    let provider = Provider::start().await;
    let mut client = after_a_task(Api::Messages, &provider).await;
    for place in ["/system", "/tools/0/description", "/messages/0/content"] {
        let refused = refusal(&client, |body| *body.pointer_mut(place).unwrap() = "Something else.".into()).await;
        assert!(refused.contains("bound to a different conversation"), "{place}: {refused}");
    }
    client.habits.shuffles_tools = true;
    client.send().await.unwrap();
}

#[tokio::test]
async fn bad_markers_and_broken_pairs_are_refused() {
    let provider = Provider::start().await;
    let client = after_a_task(Api::Messages, &provider).await;
    let mark = |body: &mut Value, index: usize, ttl: &str| {
        body["tools"][index]["cache_control"] = json!({"type": "ephemeral", "ttl": ttl});
    };
    assert!(refusal(&client, |body| (0..5).for_each(|index| mark(body, index, "5m"))).await.contains("Found 5"));
    let misordered =
        |body: &mut Value| [(0, "5m"), (1, "1h")].into_iter().for_each(|(index, ttl)| mark(body, index, ttl));
    assert!(refusal(&client, misordered).await.contains("must not come after"));

    let client = after_a_task(Api::Responses, &provider).await;
    let without = |index| move |body: &mut Value| drop(body["input"].as_array_mut().unwrap().remove(index));
    assert!(refusal(&client, without(2)).await.contains("required 'reasoning' item"));
    assert!(refusal(&client, without(3)).await.contains("required following item"));
    assert!(refusal(&client, without(4)).await.contains("No tool output"));

    let client = after_a_task(Api::Chat, &provider).await;
    let overfull = |body: &mut Value| {
        (20..129).for_each(|index| push(&mut body["tools"], catalog::tool(index).to_json(Api::Chat)))
    };
    assert!(refusal(&client, overfull).await.contains("array too long"));
}

#[tokio::test]
async fn a_prefix_is_read_from_the_cache_until_it_expires() {
    for api in Api::ALL {
        let provider = Provider::start().await;
        let mut client = Client::new(api, provider.address()).with_tools(catalog::tools(20));
        client.habits.marks = true;
        client.run(&task::call(TOOL)).await;
        provider.advance(Duration::from_mins(31));
        client.run("Thanks.").await;
        let reads: Vec<_> = provider.calls().iter().map(|call| call.bill.of("cache_read") > 3000).collect();
        assert_eq!(reads, [false, true, false], "{api:?}");
    }
}

#[tokio::test]
async fn a_scripted_fault_never_looks_like_a_whole_reply() {
    let provider = Provider::start().await;
    for (api, stream) in Api::ways() {
        let mut client = Client::new(api, provider.address()).streamed(stream);
        client.say("Hello.");
        for (at, fault) in [
            (At::Head, Fault::Cut),
            (At::Event(3), Fault::Cut),
            (At::End, Fault::EndEarly),
            (At::End, Fault::ErrorEvent),
        ] {
            provider.script([Reply::model().fault(at, fault)]);
            client.send().await.expect_err("a failure");
        }
        provider.script([Reply::model().encoded(Encoding::Zstd).in_chunks_of(5)]);
        let response = client.post(api.path(), &client.request()).await;
        assert_eq!(zstd::decode_all(&response.body[..]).unwrap(), provider.last_call().reply_body);
    }
}

#[tokio::test]
async fn a_programmatic_call_and_its_result_take_no_marker() {
    let provider = Provider::start().await;
    let mut client = claude(&provider);
    client.typed_tools.push(json!({"type": "code_execution_20260120", "name": "code_execution"}));
    provider.script([Reply::blocks([Block::Programmatic(client.tools[0].name.clone(), "{}".into())])]);
    client.step().await;
    for place in ["/messages/1/content/1", "/messages/2/content/0"] {
        let mark = |body: &mut Value| body.pointer_mut(place).unwrap()["cache_control"] = json!({"type": "ephemeral"});
        assert!(refusal(&client, mark).await.contains("code execution"));
    }
    refusal(&client, |body| push(&mut body["messages"][2]["content"], json!({"type": "text", "text": "Go."}))).await;
    assert_eq!(client.step().await.body["content"][0]["type"], "code_execution_tool_result");
}

#[tokio::test]
async fn what_a_fallback_made_void_may_not_come_back() {
    let provider = Provider::start().await;
    for stream in [false, true] {
        let mut client = claude(&provider).streamed(stream);
        client.extra = json!({"fallbacks": "default"});
        let void = [Block::Thinking, Block::call(&client.tools[0].name, "{}"), Block::Fallback("claude-opus-4-8")];
        provider.script([Reply::model().opening_with(void)]);
        let answer = client.step().await;
        assert_eq!(answer.stop, "end_turn");
        client.run("Thanks.").await;
        client.say("Bye.");
        let whole = |body: &mut Value| body["messages"][1]["content"] = answer.body["content"].clone();
        assert!(refusal(&client, whole).await.contains("before a `fallback`"));
    }
}

#[tokio::test]
async fn a_request_must_suit_every_fallback_model() {
    let provider = Provider::start().await;
    let mut client = claude(&provider).with_header("anthropic-beta", INLINE_TOOLS);
    client.history.push(tool_removal(&client.tools[0]));
    client.extra = json!({"fallbacks": [{"model": "claude-opus-4-8"}]});
    client.send().await.unwrap();
    let refused = refusal(&client, |body| push(&mut body["fallbacks"], json!({"model": "claude-sonnet-5"}))).await;
    assert!(refused.contains("fallbacks.1: 'tool_removal'"), "{refused}");
}

#[tokio::test]
async fn a_signed_summary_comes_first_and_its_tool_changes_need_their_beta() {
    let provider = Provider::start().await;
    let mut client = claude(&provider).with_header("anthropic-beta", INLINE_TOOLS);
    client.history.push(tool_removal(&client.tools[0]));
    client.extra = json!({"compaction": {"type": "summarize"}});
    assert!(refusal(&client, |body| body["max_tokens"] = 0.into()).await.contains("max_tokens: 0"));
    client.stream = true;
    assert_eq!(client.step().await.body["content"][0]["tool_changes"][0]["type"], "tool_removal");
    client.extra = json!({});
    client.run("Go on.").await;
    assert!(!provider.last_call().prompt().tools.contains_key(&client.tools[0].name));

    client.say("Bye.");
    let early = json!({"role": "user", "content": "Hello."});
    let misplace = |body: &mut Value| body["messages"].as_array_mut().unwrap().insert(0, early);
    assert!(refusal(&client, misplace).await.contains("must be the first"));
    client.headers.clear();
    assert!(refusal(&client, |_| {}).await.contains("tool_changes"));
}

#[tokio::test]
async fn a_threshold_compaction_loses_the_loads_before_it() {
    let provider = Provider::start().await;
    let mut client = after_a_load(&provider).await;
    client.extra = json!({"context_management": {"edits": [{"type": "compact_20260112"}]}});
    provider.script([Reply::model().opening_with([Block::Compaction])]);
    client.step().await;
    assert!(provider.last_call().prompt().knows(&client.tools[1]));
    client.run("Go on.").await;
    assert!(!provider.last_call().prompt().knows(&client.tools[1]));
    assert!(provider.last_call().prompt().knows(&client.tools[0]));
}

#[tokio::test]
async fn a_turn_that_was_not_stored_cannot_be_continued() {
    let provider = Provider::start().await;
    for reply in [Reply::model().unstored(), Reply::model().opening_with([Block::Fallback("claude-opus-4-8")])] {
        let mut client = claude(&provider).with_habits(Habits { server_state: true, ..Habits::default() });
        client.extra = json!({"fallbacks": "default"});
        provider.script([reply]);
        client.step().await;
        client.say("Go on.");
        let response = client.send().await.unwrap_err().response;
        assert_eq!(response.status, 404);
        assert_eq!(response.json()["error"]["details"]["error_code"], "thread_not_found");
    }
}

#[tokio::test]
async fn a_bare_reference_can_get_an_empty_reply() {
    let provider = Provider::with(Options { stops_after_bare_reference: true, ..Options::default() }).await;
    let mut client = after_a_load(&provider).await;
    assert_eq!(client.send().await.unwrap().body["content"], json!([]));
    push(&mut client.history[2]["content"], json!({"type": "text", "text": "The tool is ready."}));
    assert_eq!(client.step().await.text, "Done.");
}

#[tokio::test]
async fn strict_limits_count_deferred_tools() {
    let provider = Provider::start().await;
    let optional = json!({"type": "object", "properties": {"a": {"type": "string"}, "b": {"type": "string"}}});
    let union = json!({"type": "object", "properties": {"a": {"type": ["string", "null"]}}, "required": ["a"]});
    for (schema, most, words) in
        [(json!({"type": "object"}), 20, "strict"), (optional, 12, "optional"), (union, 16, "union")]
    {
        let mut client = claude(&provider);
        let extra = json!({"strict": true, "defer_loading": true});
        let strict =
            |index: usize| Tool { schema: schema.clone(), extra: extra.clone(), ..catalog::small_tool(10 + index) };
        client.tools.extend((0..most).map(strict));
        client.send().await.unwrap();
        client.tools.push(strict(most));
        assert!(refusal(&client, |_| {}).await.contains(words));
    }
}

#[tokio::test]
async fn any_user_message_clears_a_reminder() {
    let provider = Provider::start().await;
    let mut client = claude(&provider);
    client.history.push(json!({"role": "system", "content": "Be brief.", "clear_at": "next_user_message"}));
    let marked = json!([{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]);
    assert!(refusal(&client, |body| body["messages"][1]["content"] = marked).await.contains("clear_at"));
    provider.script([Reply::blocks([Block::call(&client.tools[0].name, "{}")])]);
    client.finish().await;
    let read: Vec<_> = provider.calls()[1..].iter().map(|call| call.prompt().reads("Be brief.")).collect();
    assert_eq!(read, [true, false]);
}

#[tokio::test]
async fn a_global_marker_follows_only_global_ones() {
    let provider = Provider::start().await;
    let mut client = claude(&provider);
    client.tools[1].extra = json!({"cache_control": {"type": "ephemeral", "scope": "global"}});
    client.send().await.unwrap();
    client.tools[0].extra = json!({"cache_control": {"type": "ephemeral"}});
    assert!(refusal(&client, |_| {}).await.contains("globally scoped"));
}

#[tokio::test]
async fn a_refused_schema_is_named_by_its_index() {
    let provider = Provider::start().await;
    for api in Api::ALL {
        let mut client = greeting(api, api.model(), &provider);
        let place = if api == Api::Messages { "tools.2." } else { "tools[2]." };
        for schema in [json!({"anyOf": []}), json!({"properties": {"ids[]": {}}})] {
            client.tools[2].schema = schema;
            assert!(refusal(&client, |_| {}).await.contains(place));
        }
        client.tools[2].schema = json!({"properties": {"ids": {"type": "array"}}});
        assert_eq!(client.send().await.is_ok(), api == Api::Messages);
    }
}

#[tokio::test]
async fn a_hosted_call_is_answered_in_its_own_reply() {
    let provider = Provider::start().await;
    let mut client = greeting(Api::Responses, "gpt-6.2-sol", &provider).streamed(true);
    client.typed_tools.push(json!({"type": "shell", "environment": {"type": "container_auto"}}));
    provider.script([Reply::model().opening_with([Block::Thinking, Block::Hosted("shell_call")])]);
    let output = client.step().await.body["output"].take();
    assert_eq!(output[2]["type"], "shell_call_output");
    assert_eq!(output[2]["call_id"].text(), output[1]["call_id"]);
    client.run("Thanks.").await;
    assert_eq!(provider.counts().dropped_reasoning, 0);
}

#[tokio::test]
async fn a_configuration_update_changes_the_tools() {
    let provider = Provider::start().await;
    let mut client = greeting(Api::Responses, "gpt-6.2-sol", &provider);
    let added = [Tool::new("refund", "Pays back.").to_json(Api::Responses)];
    let removed = [json!({"type": "function", "name": client.tools[0].name})];
    for (update, count) in [(json!({"add": added}), 4), (json!({"remove": removed}), 3), (json!({"replace": added}), 1)]
    {
        client.history.push(json!({"type": "configuration_update", "tools": update}));
        assert_eq!(client.run(&task::call("refund")).await.called(), ["refund"]);
        assert_eq!(provider.last_call().prompt().tools.len(), count);
    }
}

#[tokio::test]
async fn the_newest_gpt_silently_drops_reasoning_after_a_changed_prefix() {
    let provider = Provider::start().await;
    for (model, drops) in [("gpt-6.1-sol", false), ("gpt-6.2-sol", true)] {
        let mut client = greeting(Api::Responses, model, &provider);
        let reasoning = client.step().await.body["output"][0]["id"].take();
        client.say("Go on.");
        client.extra = json!({"instructions": "These follow the input, so they may change."});
        assert!(client.send().await.unwrap().body["input_transformations"].is_null());
        client.tools.swap(0, 1);
        assert_eq!(client.send().await.unwrap().body["input_transformations"][0]["id"] == reasoning, drops);
        assert_eq!(provider.counts().dropped_reasoning, usize::from(drops));
    }
}

#[tokio::test]
async fn only_newer_models_prewarm_and_a_self_hosted_server_generates_instead() {
    let vendor = Provider::start().await;
    let compatible = Provider::with(Options { compatible: true, ..Options::default() }).await;
    let prewarm = async |model, provider| {
        let mut client = greeting(Api::Responses, model, provider);
        client.extra = json!({"prompt_cache_options": {"prewarm": true}});
        client.send().await.map(|answer| answer.text).map_err(|failure| failure.response.status)
    };
    assert_eq!(prewarm("gpt-5.6", &vendor).await, Ok(String::new()));
    assert_eq!(prewarm("gpt-5.5", &vendor).await, Err(400));
    assert_eq!(prewarm("gpt-5.6", &compatible).await, Ok("Done.".into()));
}

#[tokio::test]
async fn reserved_namespaces_are_refused_and_gpt_5_6_sends_none() {
    let provider = Provider::start().await;
    let mut client = after_a_task(Api::Responses, &provider).await;
    let namespace = json!({"type": "namespace", "name": "browser", "tools": []});
    assert!(refusal(&client, |body| push(&mut body["tools"], namespace)).await.contains("reserved"));
    assert!(refusal(&client, |body| body["input"][3]["namespace"] = "python".into()).await.contains("reserved"));

    let loaded = [client.tools[0].to_json(Api::Responses)];
    client.history.push(json!({"type": "additional_tools", "role": "developer", "tools": loaded}));
    client.model = "gpt-5.6".into();
    // The strict client fails on a namespace that it did not declare.
    assert_eq!(client.run(&task::call("crm__list_contacts")).await.called(), ["crm__list_contacts"]);
}

#[tokio::test]
async fn an_authorization_is_echoed_redacted() {
    let provider = Provider::start().await;
    let mut client = greeting(Api::Responses, "gpt-6.1-sol", &provider);
    client.typed_tools.push(json!({"type": "mcp", "server_label": "docs", "authorization": "secret"}));
    assert_eq!(client.step().await.body["tools"][3]["authorization"], "<redacted>");
}

#[tokio::test]
async fn some_servers_stream_usage_unasked() {
    let provider = Provider::start().await;
    for (model, sends) in [("gpt-5.5", false), ("mistral-large", true), ("openai/gpt-5.5", true)] {
        let mut client = greeting(Api::Chat, model, &provider).streamed(true);
        client.habits.skips_usage = true;
        assert_eq!(client.step().await.context_tokens() > 0, sends, "{model}");
    }
}

#[tokio::test]
async fn deepseek_wants_its_reasoning_and_mistral_an_answer_to_each_result() {
    let provider = Provider::start().await;
    for (model, words) in [("deepseek-v4-pro", "reasoning_content"), ("mistral-large", "after role 'tool'")] {
        let mut client = greeting(Api::Chat, model, &provider);
        client.run(&task::call("crm__list_contacts")).await;
        client.history.pop();
        client.history[2]["reasoning_content"].take();
        client.say("Go on.");
        assert!(refusal(&client, |_| {}).await.contains(words));
    }
}

#[tokio::test]
async fn structured_output_is_one_json_document() {
    let provider = Provider::start().await;
    let mut client = greeting(Api::Chat, "gpt-5.5", &provider);
    client.extra = json!({"response_format": {"type": "json_object"}});
    assert_eq!(client.step().await.text, r#"{"answer":"Done."}"#);
}

#[tokio::test]
async fn a_refusing_upstream_refuses_only_its_addition_and_only_from_the_chosen_call() {
    let provider = Provider::start().await;
    for addition in Addition::ALL {
        let mut client = claude(&provider);
        match addition {
            Addition::Markers => client.habits.marks = true,
            Addition::Lifetimes => client.extra = json!({"cache_control": {"type": "ephemeral", "ttl": "1h"}}),
            Addition::CacheOptions => client.extra = json!({"prompt_cache_options": {}}),
            Addition::StreamOptions => client.extra = json!({"stream_options": {}}),
            Addition::DeferredTools => client.tools[1].extra = json!({"defer_loading": true}),
            Addition::LoadResult => client = after_a_load(&provider).await,
            Addition::Notices => client.history.push(json!({"role": "system", "content": "Be brief."})),
            Addition::Beta => client = client.with_header("anthropic-beta", INLINE_TOOLS),
        }
        provider.refuse(Refusing::new(addition).status(422).after_calls(1).for_key(&client.key));
        client.send().await.unwrap();
        assert_eq!(client.send().await.unwrap_err().response.status, 422);
        assert_eq!(provider.last_call().refused_addition, Some(addition));
        claude(&provider).send().await.unwrap();
        Client { key: "sk-other".into(), ..client.clone() }.send().await.unwrap();
        provider.stop_refusing(&client.key);
    }
    assert_eq!((provider.counts().refused_additions, provider.counts().refusals), (8, 0));
}
