//! The patches that add, change and remove cache markers.

use super::MarkerEdit;
use crate::base::json::{Json, quote};
use crate::base::splice::{Patch, concat, edit, edited, set};
use crate::model::tokens::Lifetime;
use crate::wire::dialect::MarkerForm;
use crate::wire::outline::{Message, Part};
use crate::wire::request::Request;

/// The patches for one change to a part's markers. Returns `None` if the part does not allow the change.
pub fn edit_marker(mark: MarkerEdit, message: &Message, part: &Part, request: &Request) -> Option<Vec<Patch>> {
    let names = request.api.fields();
    match mark {
        MarkerEdit::Add(_, lifetime) => Some(add_marker(message.span(part.markable.as_ref()?), lifetime, request)),
        MarkerEdit::Retime(_, index, lifetime) => {
            let marker = part.markers.get(index)?;
            Some(edit(message.span(&marker.holder).get(marker.key(names))?, vec![set("ttl", quote(lifetime.name()))]))
        }
        MarkerEdit::Remove(_, index) => {
            let marker = part.markers.get(index)?;
            let holder = message.span(&marker.holder);
            if names.marker_form == MarkerForm::Field {
                return Some(edit(holder, vec![(marker.key(names), None)]));
            }
            let before = part.markers[..index].last().map_or(&part.span, |earlier| &earlier.holder);
            Some(vec![Patch::remove_element(holder, message.span(before))])
        }
        MarkerEdit::Automatic(_) => None,
    }
}

/// Marks an object. A string is first made into the one text block that it stands for.
pub fn add_marker(target: Json, mut lifetime: Option<Lifetime>, request: &Request) -> Vec<Patch> {
    let names = request.api.fields();
    let spelling = request.marker_spelling();
    if names.marker_form == MarkerForm::Element {
        // A model that has only the default lifetime refuses to be told so.
        lifetime = lifetime.filter(|lifetime| *lifetime != Lifetime::FiveMinutes);
    }
    let mut marker = spelling.bare.into();
    if let Some(lifetime) = lifetime {
        marker = edited(&marker, vec![set("ttl", quote(lifetime.name()))]);
    }
    if names.marker_form == MarkerForm::Element {
        return vec![Patch::after(target, concat([b",{\"", spelling.key.as_bytes(), b"\":", &marker, b"}"]))];
    }
    if target.is_object() {
        return edit(target, vec![set(spelling.key, marker)]);
    }
    let opening = format!(r#"[{{"type":"{}","text":"#, names.text_type);
    let closing = concat([b",\"", spelling.key.as_bytes(), b"\":", &marker, b"}]"]);
    vec![Patch::before(target, opening), Patch::after(target, closing)]
}
