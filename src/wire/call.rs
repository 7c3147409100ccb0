//! A call to a function tool, in any API.
//!
//! Where an API cannot load tools, the model calls them through our dispatcher tool, whose arguments are
//! `{"name": ..., "arguments": ...}`. This module converts between such a call and the call that it stands for.

use std::borrow::Cow;

use crate::base::json::{Json, Maybe, quote};
use crate::base::splice::{Patch, apply, copy, edit, set};
use crate::wire::Api;
use crate::wire::dialect::ArgumentsForm;
use crate::wire::outline::ContentBlock;

/// What a call asks for.
pub struct Call<'a> {
    pub id: String,
    pub name: String,
    /// The arguments as JSON text. The model wrote them, so they may be malformed.
    pub arguments: Cow<'a, [u8]>,
}

impl<'a> Call<'a> {
    /// Reads a call. A missing id or name is read as an empty one.
    pub fn read(api: Api, call: Json<'a>) -> Self {
        let fields = CallFields::read(api, call);
        let mut arguments = fields.arguments.map(arguments_text).unwrap_or_default();
        // For a tool with no parameters, the model may write no arguments at all.
        if arguments.trim_ascii().is_empty() {
            arguments = Cow::Borrowed(b"{}");
        }
        Self { id: fields.id.string().unwrap_or_default(), name: fields.name.string().unwrap_or_default(), arguments }
    }

    /// The call that this call to the dispatcher stands for. Returns `None` if it names no tool.
    pub fn dispatched(&self) -> Option<Call<'static>> {
        let [name, arguments] = Json::parse(&self.arguments).ok()?.pick(["name", "arguments"]);
        // Models that are used to writing `arguments` as a string do so here too.
        let arguments = arguments.map_or(Cow::Borrowed(&b"{}"[..]), arguments_text).into_owned();
        Some(Call { id: self.id.clone(), name: name.string()?, arguments: arguments.into() })
    }

    /// A copy of `block` with this call's name and arguments. Its other fields are kept, but for a namespace, which
    /// belongs to the old name and may spell it out.
    pub fn write(&self, api: Api, block: &ContentBlock) -> ContentBlock {
        let names = api.fields();
        let arguments = match names.arguments_form {
            ArgumentsForm::Object => copy(Json::known(&self.arguments)),
            ArgumentsForm::String => quote(&String::from_utf8_lossy(&self.arguments)).into(),
        };
        let patches = match function_of(api, block.value()) {
            Some(function) => edit(
                function,
                vec![set("name", quote(&self.name)), set(names.arguments, arguments), ("namespace", None)],
            ),
            None => Vec::new(),
        };
        ContentBlock { kind: block.kind, json: apply(&block.json, patches).into_bytes() }
    }
}

/// The patches that turn a call into one to the dispatcher. The arguments keep their bytes.
pub fn wrap(api: Api, call: Json, dispatcher: &str) -> Vec<Patch> {
    let CallFields { name: Some(name), arguments, .. } = CallFields::read(api, call) else { return Vec::new() };
    let opening = format!(r#"{{"name":{},"arguments":"#, String::from_utf8_lossy(name.bytes()));
    let Some(arguments) = arguments else {
        // Some clients leave an empty object out.
        return match (api.fields().arguments_form, function_of(api, call)) {
            (ArgumentsForm::Object, Some(function)) => {
                edit(function, vec![set("name", quote(dispatcher)), set(api.fields().arguments, opening + "{}}")])
            }
            _ => Vec::new(),
        };
    };
    let mut patches = vec![Patch::replace(name, quote(dispatcher))];
    match arguments.escaped() {
        // The arguments are an object, so the wrapping goes around them.
        None => patches.extend([Patch::before(arguments, opening), Patch::after(arguments, "}")]),
        // They are an empty string, which stands for an empty object.
        Some([]) => patches.push(Patch::replace(arguments, quote(&(opening + "{}}")))),
        // They are a string, so the wrapping is escaped and goes inside its quotes.
        Some(_) => {
            let quoted = quote(&opening);
            let escaped = &quoted[1..quoted.len() - 1];
            patches.extend([Patch::prepend(arguments, escaped), Patch::extend(arguments, "}")]);
        }
    }
    patches
}

/// The object that holds a call's name and arguments, which in some APIs is the call itself.
pub(super) fn function_of(api: Api, call: Json<'_>) -> Option<Json<'_>> {
    match api.fields().function {
        [] => Some(call),
        spellings => spellings.iter().find_map(|key| call.get(key)),
    }
}

/// The JSON text of arguments that are given either as a value or as a string that holds one.
pub(super) fn arguments_text(arguments: Json<'_>) -> Cow<'_, [u8]> {
    match arguments.text() {
        Some(Cow::Borrowed(text)) => Cow::Borrowed(text.as_bytes()),
        Some(Cow::Owned(text)) => Cow::Owned(text.into_bytes()),
        None => Cow::Borrowed(arguments.bytes()),
    }
}

/// A call's fields as they are written.
struct CallFields<'a> {
    id: Option<Json<'a>>,
    name: Option<Json<'a>>,
    arguments: Option<Json<'a>>,
}

impl<'a> CallFields<'a> {
    fn read(api: Api, call: Json<'a>) -> Self {
        let names = api.fields();
        let keys = [names.call_id, "name", names.arguments];
        let [id, name, arguments] = function_of(api, call).unwrap_or(call).pick(keys);
        // Where the name is in an object of its own, the id may stand beside that object or in it.
        let outer_id = if names.function.is_empty() { None } else { call.get(names.call_id) };
        Self { id: outer_id.or(id), name, arguments }
    }
}
