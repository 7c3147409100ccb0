//! Gemini's explicit caches. What it costs to make and to store one is not on the simulated bill.

use std::{collections::HashMap, time::Duration};

use serde_json::{Value, json};

use super::{
    super::{
        super::{
            Route,
            json::{Json, remove},
        },
        Call,
        prompt::{Checked, Refusal, require},
    },
    render, spelling,
};

/// The caches, by their ids.
#[derive(Default)]
pub struct Caches(HashMap<String, Cached>);

struct Cached {
    request: Value,
    tokens: u64,
    expires: Duration,
}

const COLLECTION: &str = "cachedContents";
const HELD_FIELDS: [&str; 3] = ["systemInstruction", "tools", "toolConfig"];

impl Caches {
    /// The route of a path that makes or names a cache.
    pub fn route_of(path: &str) -> Option<Route> {
        let (parent, _) = path.split_once(COLLECTION)?;
        Some(if parent.contains("/locations/") { Route::VertexGemini } else { Route::Gemini })
    }

    /// Makes a cache with this id, or extends, describes or ends the one that the path names.
    pub fn serve(&mut self, route: Route, call: &Call, path: &str, id: String, now: Duration) -> Checked<Value> {
        let mut request: Value = serde_json::from_slice(&call.body).unwrap_or_default();
        spelling::to_camel_case(&mut request)?;
        let seconds = request["ttl"].text().trim_end_matches('s').parse().unwrap_or(3600.0);
        let expires = now + Duration::from_secs_f64(seconds);
        let mut name = path.trim_start_matches('/').split_once('/').unwrap_or_default().1.to_owned();
        if call.method == "POST" {
            let tokens = count(&request, route)?;
            name = format!("{name}/{id}");
            self.0.insert(id, Cached { request, tokens, expires });
        }
        let cached = self.find(&name, now)?;
        let description = json!({
            "name": name, "model": cached.request["model"], "expireTime": "2099-01-01T00:00:00Z",
            "usageMetadata": {"totalTokenCount": cached.tokens},
        });
        if call.method == "DELETE" {
            self.0.remove(id_in(&name));
            return Ok(json!({}));
        }
        if call.method == "PATCH" {
            self.0.entry(id_in(&name).into()).and_modify(|cached| cached.expires = expires);
        }
        Ok(description)
    }

    /// Puts what the request's cache holds into the request, and says how many tokens that is.
    pub fn expand(&self, body: &mut Value, now: Duration) -> Checked<Option<u64>> {
        let Some(name) = remove(body, "cachedContent") else { return Ok(None) };
        let cached = self.find(name.text(), now)?;
        for field in HELD_FIELDS {
            require!(
                body.get(field).is_none(),
                "CachedContent can not be used with GenerateContent request setting system_instruction, tools or \
                 tool_config."
            );
            if let Some(held) = cached.request.get(field) {
                body[field] = held.clone();
            }
        }
        body["contents"] = [cached.request["contents"].list(), body["contents"].list()].concat().into();
        Ok(Some(cached.tokens))
    }

    fn find(&self, name: &str, now: Duration) -> Checked<&Cached> {
        let found = self.0.get(id_in(name)).filter(|cached| cached.expires > now);
        found.ok_or_else(|| Refusal::new(403, None, "CachedContent not found (or permission denied)"))
    }
}

fn count(request: &Value, route: Route) -> Checked<u64> {
    let model = id_in(request["model"].text());
    require!(!model.starts_with("gemini-4"), "Model {model} does not support cached content.");
    let prompt = render::render_prefix(request, model, route)?;
    require!(prompt.tokens() >= prompt.model.minimum, "Cached content is too small.");
    Ok(prompt.tokens())
}

fn id_in(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or_default()
}
