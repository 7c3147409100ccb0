//! What a seed decides before its conversation begins: the client, one feature of the API, and what the upstream lacks.

use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use serde_json::json;

use super::clouds;
use crate::support::{Addition, Api, Client, Habits, Refusing, Tool, catalog, json::hash, provider::GATEWAY_CLAUDE};

/// Something beyond plain tool calls that a conversation uses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    Plain,
    MadeUpField,
    MadeUpToolType,
    /// The client sends a block or an item that no API has.
    MadeUpInput,
    /// The model writes one.
    MadeUpOutput,
    StructuredOutput,
    /// The first request has a schema that the vendor refuses.
    BadSchema,
    /// The server runs a tool and answers it in the same reply.
    HostedTool,
    ProgrammaticCalls,
    /// This model may take over in mid-reply.
    Fallback(&'static str),
    CompactionOnDemand,
    CompactionAtThreshold,
    UnstoredTurns,
    /// The client swaps one large set of strict tools for another.
    StrictTools,
    Reminders,
    GlobalMarker,
    ConfigurationUpdates,
    /// A deferred tool has the name of a reserved namespace.
    ReservedName,
    McpAuthorization,
    /// A line of the system prompt changes, for an agent with `pin_system`.
    Clock,
    /// The model may call a deferred tool by its own name, and not through the dispatcher.
    BypassedDispatcher,
}

/// The choices that hold for a whole conversation.
#[derive(Debug)]
pub struct Setup {
    pub compatible: bool,
    pub feature: Feature,
    pub refused: Option<Addition>,
}

pub const NEWEST_GPT: &str = "gpt-6.2-sol";
pub const MISTRAL: &str = "mistral-large";
pub const MCP_TOKEN: &str = "token-for-the-docs-server";
pub const RESERVED_NAME: &str = "python";
pub const PROGRAMMATIC_TOOL: &str = "run_report";

impl Setup {
    /// Draws a setup, and makes the client one whose requests the provider would accept directly.
    pub fn draw(seed: u64, random: &mut StdRng, client: &mut Client) -> Setup {
        let is_on_cloud = client.route.cloud().is_some();
        let compatible = !is_on_cloud && random.random_bool(0.2);
        draw_client(random, client, compatible);
        if is_on_cloud {
            clouds::draw_client(random, client);
        }
        let mut feature = Feature::Plain;
        if random.random_bool(0.5) {
            let mut features = features(client.api, compatible);
            features.retain(|feature| clouds::has(client.route, *feature));
            feature = *features.choose(random).expect("a feature");
        }
        feature.equip(client);
        let mut refused = None;
        if random.random_bool(0.2) {
            refused = additions(client.api).choose(random).copied().filter(|addition| !feature.needs(*addition));
        }
        client.habits.marks &= refused != Some(Addition::Markers);
        client.habits.skips_usage |= refused == Some(Addition::StreamOptions);

        let setup = Setup { compatible, feature, refused };
        // Three recoveries suspend a feature for a tenant, which must not reach other conversations. The shared tenants
        // come and go, since a workload whose pinned deferral never pays is in time left alone.
        client.key = if refused.is_some() || setup.loses_turns(client) {
            format!("sk-alone-{seed}-")
        } else {
            format!("sk-tenant-{}-{}", seed / super::SEEDS_PER_TENANT, random.random_range(0..3))
        };
        // On Vertex it is the project that makes a tenant.
        client.project = format!("project-{:x}", hash(&client.key));
        setup
    }

    pub fn draw_refusing(&self, random: &mut StdRng, key: &str) -> Option<Refusing> {
        let refusing = Refusing::new(self.refused?).for_key(key);
        let status = *[400, 400, 413, 422].choose(random)?;
        Some(refusing.status(status).after_calls(*[0, 0, 0, 1, 2, 3, 5].choose(random)?))
    }

    /// Whether the provider may serve a turn of the client's thread and not store it.
    pub fn loses_turns(&self, client: &Client) -> bool {
        client.habits.server_state && matches!(self.feature, Feature::UnstoredTurns | Feature::Fallback(_))
    }
}

impl Feature {
    /// Whether a conversation with this feature must be given a plan, with which a change of tools keeps the prefix.
    /// For the others, the design leaves it to each dialect to say what is safe.
    pub fn has_plan(self) -> bool {
        use Feature::*;
        matches!(
            self,
            Plain | MadeUpInput | MadeUpOutput | BadSchema | ReservedName | McpAuthorization | BypassedDispatcher
        )
    }

    /// Whether a client can keep half of a reply, or turn to another model, and still have a valid history.
    pub fn survives_rough_edits(self) -> bool {
        use Feature::*;
        matches!(self, Plain | MadeUpField | MadeUpToolType | MadeUpInput | StructuredOutput | BadSchema | ReservedName)
    }

    /// Whether the client's own requests hold this.
    fn needs(self, addition: Addition) -> bool {
        matches!((self, addition), (Feature::GlobalMarker, Addition::Markers) | (Feature::Reminders, Addition::Notices))
    }

    fn equip(self, client: &mut Client) {
        let api = client.api;
        let mut beta = None;
        match self {
            Feature::MadeUpToolType => client.typed_tools.push(match api {
                Api::Chat => json!({"type": "future_tool", "future_tool": {"name": "oracle"}}),
                Api::Converse | Api::Gemini => json!({"future_tool": {"name": "oracle"}}),
                _ => json!({"type": "future_tool_20270101", "name": "oracle"}),
            }),
            Feature::StructuredOutput => {
                let schema = json!({"type": "object", "properties": {"answer": {"type": "string"}}});
                client.extra = match api {
                    Api::Messages => json!({"output_config": {"format": {"type": "json_schema", "schema": schema}}}),
                    Api::Responses => {
                        json!({"text": {"format": {"type": "json_schema", "name": "a", "schema": schema}}})
                    }
                    Api::Chat => json!({"response_format": {"type": "json_object"}}),
                    Api::Converse => json!({"outputConfig": {"textFormat": {"type": "json_schema"}}}),
                    Api::Gemini => json!({"generationConfig": {"responseMimeType": "application/json"}}),
                };
            }
            Feature::HostedTool => client.typed_tools.push(match api {
                Api::Messages => json!({"type": "web_search_20250305", "name": "web_search"}),
                Api::Gemini => json!({"googleSearch": {}}),
                _ => json!({"type": "shell", "environment": {"type": "container_auto"}}),
            }),
            Feature::ProgrammaticCalls => {
                let mut tool = Tool::new(PROGRAMMATIC_TOOL, "Runs a report.");
                tool.extra = json!({"allowed_callers": ["code_execution_20260120"]});
                let runner = json!({"type": "code_execution_20260120", "name": "code_execution"});
                client.typed_tools = vec![runner, tool.to_json(api)];
                // The client would mark the result of such a call, which is refused without us too.
                client.habits.marks = false;
            }
            Feature::Fallback(model) => {
                client.extra = json!({"fallbacks": [{"model": model}]});
                beta = Some("server-side-fallback-2026-07-01");
            }
            Feature::CompactionOnDemand => beta = Some("compact-2026-09-04"),
            Feature::CompactionAtThreshold => {
                client.extra = json!({"context_management": {"edits": [{"type": "compact_20260112"}]}});
                beta = Some("compact-2026-01-12");
            }
            Feature::UnstoredTurns => {
                client.habits.server_state = true;
                client.habits.strips_thinking = false;
            }
            Feature::StrictTools => client.tools.extend(strict_tools(0)),
            Feature::Reminders => {
                client.model = client.route.model();
                beta = Some("mid-conversation-system-clear-at-2026-08-21");
            }
            Feature::GlobalMarker => {
                let marker = json!({"type": "ephemeral", "scope": "global"});
                client.extra = json!({"system": [{"type": "text", "text": client.system, "cache_control": marker}]});
                beta = Some("prompt-caching-scope-2026-01-05");
            }
            Feature::ConfigurationUpdates => client.model = client.route.model_id(NEWEST_GPT),
            Feature::ReservedName => client.tools.push(Tool::new(RESERVED_NAME, "Runs a script. Contract python/1.")),
            Feature::McpAuthorization => {
                client.typed_tools.push(json!({"type": "mcp", "server_label": "docs", "authorization": MCP_TOKEN}));
            }
            Feature::Clock => {
                client.model = client.route.model();
                client.headers.push(("x-warmfront-agent".into(), "clock".into()));
                // A thread is never sent the changed prompt.
                client.habits.server_state &= api != Api::Messages;
            }
            Feature::Plain
            | Feature::MadeUpField
            | Feature::MadeUpInput
            | Feature::MadeUpOutput
            | Feature::BypassedDispatcher
            | Feature::BadSchema => {}
        }
        if let Some(beta) = beta {
            client.headers.push(("anthropic-beta".into(), beta.into()));
        }
        if matches!(self, Feature::CompactionOnDemand | Feature::CompactionAtThreshold | Feature::GlobalMarker) {
            client.habits.server_state = false;
        }
        // A client that asks for such blocks sends them back whole.
        if matches!(
            self,
            Feature::MadeUpOutput | Feature::HostedTool | Feature::ProgrammaticCalls | Feature::Fallback(_)
        ) {
            client.habits.drops_fields = false;
            client.habits.strips_thinking = false;
        }
    }
}

/// Twelve strict tools, which no other round has. Two such sets are more than a request may hold.
pub fn strict_tools(round: usize) -> impl Iterator<Item = Tool> {
    let first = 40 + 12 * round;
    (first..first + 12).map(|index| Tool { extra: json!({"strict": true}), ..catalog::small_tool(index) })
}

fn draw_client(random: &mut StdRng, client: &mut Client, compatible: bool) {
    let api = client.api;
    let first_tool = random.random_range(0..4) * 7;
    client.tools = (first_tool..first_tool + random.random_range(1..9)).map(catalog::tool).collect();
    client.stream = random.random();
    let (usual, other) = (api.model(), api.other_model());
    let models: &[&str] = match api {
        Api::Messages => &[usual, usual, usual, other],
        Api::Responses => &[usual, usual, usual, other, other, NEWEST_GPT, NEWEST_GPT, "gpt-5.6"],
        Api::Chat => &[
            usual,
            usual,
            usual,
            other,
            "gpt-6.1-sol",
            "deepseek-v4-pro",
            MISTRAL,
            "openai/gpt-5.5",
            GATEWAY_CLAUDE,
            GATEWAY_CLAUDE,
        ],
        Api::Converse | Api::Gemini => &[usual],
    };
    client.model = models.choose(random).expect("a model").to_string();
    let mut sometimes = || random.random_bool(0.25);
    let stores = !compatible && api != Api::Chat && sometimes();
    let item_references = stores && api == Api::Responses && sometimes();
    client.habits = Habits {
        drops_fields: sometimes() && !client.model.starts_with("deepseek"),
        reorders_blocks: sometimes(),
        respells_arguments: sometimes(),
        strips_thinking: !stores && sometimes() && sometimes(),
        shuffles_tools: sometimes(),
        marks: sometimes(),
        server_state: stores && !item_references,
        item_references,
        skips_usage: sometimes(),
        ..Habits::default()
    };
}

fn features(api: Api, compatible: bool) -> Vec<Feature> {
    use Feature::*;
    let mut features = vec![MadeUpField, MadeUpToolType, MadeUpInput, StructuredOutput];
    if api != Api::Chat {
        features.push(MadeUpOutput);
    }
    if !compatible {
        features.push(Clock);
    }
    match api {
        _ if compatible => {}
        Api::Messages => features.extend([
            BadSchema,
            HostedTool,
            ProgrammaticCalls,
            Fallback("claude-opus-4-8"),
            Fallback("claude-sonnet-5"),
            CompactionOnDemand,
            CompactionAtThreshold,
            UnstoredTurns,
            StrictTools,
            Reminders,
            GlobalMarker,
        ]),
        Api::Responses => {
            features.extend([BadSchema, HostedTool, ConfigurationUpdates, ReservedName, McpAuthorization])
        }
        Api::Chat => features.push(BadSchema),
        Api::Converse => features.extend([BadSchema, StrictTools, BypassedDispatcher, BypassedDispatcher]),
        Api::Gemini => features.extend([HostedTool, BypassedDispatcher, BypassedDispatcher]),
    }
    features
}

/// The additions that the proxy may make on this API.
fn additions(api: Api) -> &'static [Addition] {
    use Addition::*;
    match api {
        Api::Messages => &[Markers, Lifetimes, DeferredTools, LoadResult, Notices, Beta],
        Api::Responses => &[Markers, Lifetimes, CacheOptions, DeferredTools, LoadResult, Notices],
        Api::Chat => &[Markers, Lifetimes, CacheOptions, StreamOptions, DeferredTools, Notices],
        Api::Converse => &[Markers, Lifetimes, DeferredTools],
        Api::Gemini => &[DeferredTools],
    }
}
