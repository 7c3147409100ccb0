//! A function call in any API, and its wrapping in the dispatcher.

use std::borrow::Cow;

use crate::base::json::{Json, Maybe, quote};
use crate::base::splice::{Patch, apply, copy, edit, set};
use crate::wire::Api;
use crate::wire::outline::ContentBlock;

pub struct Call<'a> {
    pub id: String,
    pub name: String,
    /// JSON text, if the model wrote it well.
    pub arguments: Cow<'a, [u8]>,
}

impl<'a> Call<'a> {
    pub fn read(api: Api, call: Json<'a>) -> Self {
        let (id, name, arguments) = fields(api, call);
        let arguments = match arguments {
            Some(text) if text.is_string() => match text.text() {
                Some(Cow::Borrowed(text)) => Cow::Borrowed(text.as_bytes()),
                Some(Cow::Owned(text)) => Cow::Owned(text.into_bytes()),
                None => Cow::Borrowed(text.bytes()),
            },
            other => Cow::Borrowed(other.map_or(&[][..], Json::bytes)),
        };
        Self {
            id: id.string().unwrap_or_default(),
            name: name.string().unwrap_or_default(),
            // A call with no arguments may come with none written.
            arguments: if arguments.trim_ascii().is_empty() { Cow::Borrowed(b"{}") } else { arguments },
        }
    }

    /// The call that a call to the dispatcher stands for. `None` if it names no tool.
    pub fn dispatched(&self) -> Option<Call<'static>> {
        let [name, arguments] = Json::parse(&self.arguments).ok()?.pick(["name", "arguments"]);
        // Models that are used to `arguments` as a string write it so here too.
        let arguments = arguments.string().map(String::into_bytes).or(arguments.map(|value| value.bytes().to_vec()));
        Some(Call {
            id: self.id.clone(),
            name: name.string()?,
            arguments: arguments.unwrap_or_else(|| b"{}".into()).into(),
        })
    }

    /// `piece` with this call's name and arguments, and all its other fields.
    pub fn write(&self, api: Api, piece: &ContentBlock) -> ContentBlock {
        let arguments = match api {
            Api::Messages => copy(Json::known(&self.arguments)),
            Api::Responses | Api::Chat => quote(&String::from_utf8_lossy(&self.arguments)).into(),
        };
        let changes = vec![set("name", quote(&self.name)), set(api.fields().arguments, arguments)];
        let patches = function(api, piece.value()).map(|function| edit(function, changes)).unwrap_or_default();
        ContentBlock { kind: piece.kind, json: apply(&piece.json, patches).into_bytes() }
    }
}

/// The patches that turn a call into one to the dispatcher.
pub fn wrap(api: Api, call: Json, dispatcher: &str) -> Vec<Patch> {
    let (_, Some(name), Some(arguments)) = fields(api, call) else { return Vec::new() };
    let opening = format!(r#"{{"name":{},"arguments":"#, String::from_utf8_lossy(name.bytes()));
    let mut patches = vec![Patch::replace(name, quote(dispatcher))];
    match arguments.escaped() {
        None => patches.extend([Patch::before(arguments, opening), Patch::after(arguments, "}")]),
        Some([]) => patches.push(Patch::replace(arguments, quote(&(opening + "{}}")))),
        Some(_) => {
            let quoted = quote(&opening);
            patches.extend([Patch::prepend(arguments, &quoted[1..quoted.len() - 1]), Patch::extend(arguments, "}")]);
        }
    }
    patches
}

/// The object that holds a call's or a tool's name.
pub(super) fn function(api: Api, outer: Json<'_>) -> Option<Json<'_>> {
    api.fields().function.map_or(Some(outer), |key| outer.get(key))
}

/// A call's id, name and arguments.
fn fields(api: Api, call: Json<'_>) -> (Option<Json<'_>>, Option<Json<'_>>, Option<Json<'_>>) {
    let names = api.fields();
    let [id, name, arguments, inner] = call.pick([names.call_id, "name", names.arguments, "function"]);
    let [name, arguments] = inner
        .filter(|_| names.function.is_some())
        .map_or([name, arguments], |inner| inner.pick(["name", names.arguments]));
    (id, name, arguments)
}
