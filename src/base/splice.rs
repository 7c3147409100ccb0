//! Builds a document out of spans of another, with no copy of the large ones.

use bytes::Bytes;

use crate::base::json::{Json, Member, quote};

/// A span shorter than this is copied, which is cheaper than one more buffer in a vectored write.
const MIN_SHARED_BYTES: usize = 4096;

/// A sequence of bytes that is held as large spans shared with other buffers, and small copies between them.
#[derive(Clone, Debug, Default)]
pub struct Rope {
    spans: Vec<Bytes>,
    /// The bytes that were copied since the last span. They come after all the spans.
    open: Vec<u8>,
}

impl Rope {
    /// Appends a copy of the bytes.
    pub fn push(&mut self, bytes: impl AsRef<[u8]>) {
        self.open.extend_from_slice(bytes.as_ref());
    }

    /// Appends `span`, which must lie in `owner`, without copying it unless it is small.
    pub fn share(&mut self, owner: &Bytes, span: &[u8]) {
        if span.len() < MIN_SHARED_BYTES {
            self.push(span);
            return;
        }
        self.seal();
        self.spans.push(owner.slice_ref(span));
    }

    pub fn append(&mut self, other: &Self) {
        for span in &other.spans {
            self.share(span, span);
        }
        self.push(&other.open);
    }

    pub fn len(&self) -> usize {
        self.spans.iter().map(Bytes::len).sum::<usize>() + self.open.len()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty() && self.open.is_empty()
    }

    /// Whether it holds exactly these bytes.
    pub fn equals(&self, bytes: &[u8]) -> bool {
        let rest = self.spans.iter().try_fold(bytes, |rest, span| rest.strip_prefix(&span[..]));
        rest == Some(&self.open)
    }

    /// Takes the first `length` bytes.
    pub fn split_to(&mut self, mut length: usize) -> Vec<Bytes> {
        self.seal();
        let mut head = Vec::new();
        self.spans.retain_mut(|span| {
            let taken = length.min(span.len());
            if taken > 0 {
                head.push(span.split_to(taken));
            }
            length -= taken;
            !span.is_empty()
        });
        head
    }

    pub fn into_spans(mut self) -> Vec<Bytes> {
        self.seal();
        self.spans
    }

    /// The bytes in one buffer. This copies them, unless they are one span already.
    pub fn into_bytes(self) -> Bytes {
        match <[Bytes; 1]>::try_from(self.into_spans()) {
            Ok([only]) => only,
            Err(spans) => spans.concat().into(),
        }
    }

    /// Appends `span`, which lies in `owner`, with patches that lie in `span`.
    pub fn patched(&mut self, owner: &Bytes, span: &[u8], mut patches: Vec<Patch>) {
        patches.sort_by_key(|patch| (patch.address, patch.length));
        let mut done = 0;
        for patch in patches {
            let start = patch.address - span.as_ptr().addr();
            // Patches overlap only in a malformed document, which then keeps its bytes.
            let Some(kept) = span.get(done..start) else { continue };
            self.share(owner, kept);
            self.append(&patch.with);
            done = start + patch.length;
        }
        self.share(owner, &span[done..]);
    }

    /// Turns the copied bytes into a span, so that another span can follow them.
    fn seal(&mut self) {
        if !self.open.is_empty() {
            self.spans.push(std::mem::take(&mut self.open).into());
        }
    }
}

impl From<String> for Rope {
    fn from(text: String) -> Self {
        Self { spans: Vec::new(), open: text.into_bytes() }
    }
}

impl From<&str> for Rope {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<Bytes> for Rope {
    fn from(bytes: Bytes) -> Self {
        let spans = if bytes.is_empty() { Vec::new() } else { vec![bytes] };
        Self { spans, open: Vec::new() }
    }
}

/// A replacement for a span. It knows the span by its address in memory rather than by an offset, so a patch
/// made from a nested value applies to any enclosing slice of the same buffer.
#[derive(Debug)]
pub struct Patch {
    address: usize,
    length: usize,
    with: Rope,
}

impl Patch {
    /// Puts other bytes in the place of a value.
    pub fn replace(value: Json, with: impl Into<Rope>) -> Self {
        Self { address: start(value), length: value.bytes().len(), with: with.into() }
    }

    /// Inserts bytes just before a value.
    pub fn before(value: Json, with: impl Into<Rope>) -> Self {
        Self { address: start(value), length: 0, with: with.into() }
    }

    /// Inserts bytes just after a value.
    pub fn after(value: Json, with: impl Into<Rope>) -> Self {
        Self { address: end(value), length: 0, with: with.into() }
    }

    /// Inserts bytes just inside a value's opening quote or bracket.
    pub fn prepend(value: Json, with: impl Into<Rope>) -> Self {
        Self { address: start(value) + 1, length: 0, with: with.into() }
    }

    /// Inserts bytes just inside a value's closing quote or bracket.
    pub fn extend(value: Json, with: impl Into<Rope>) -> Self {
        Self { address: end(value) - 1, length: 0, with: with.into() }
    }

    /// Removes an element of an array, and the comma that ties it to the element before it.
    pub fn remove_element(element: Json, before: Json) -> Self {
        Self::cut(end(before), end(element))
    }

    /// Removes the bytes between two addresses.
    fn cut(from: usize, to: usize) -> Self {
        Self { address: from, length: to - from, with: Rope::default() }
    }
}

/// A key's new value, or `None` to remove the key.
pub type Change<'a> = (&'a str, Option<Rope>);

/// The change that gives a key this value, which must be JSON text.
pub fn set(key: &str, value: impl Into<Rope>) -> Change<'_> {
    (key, Some(value.into()))
}

/// The patches that make `changes` to an object. New keys go last.
pub fn edit(object: Json, changes: Vec<Change>) -> Vec<Patch> {
    if object.is_object() { edit_members(object, object.members(), changes) } else { Vec::new() }
}

/// As `edit`, for an object whose members are at hand.
pub fn edit_members<'a>(object: Json, members: impl Iterator<Item = Member<'a>>, changes: Vec<Change>) -> Vec<Patch> {
    let mut patches = Vec::new();
    let mut is_applied = vec![false; changes.len()];
    let mut has_members = false;
    let mut previous_end = None;
    for Member { key, value } in members {
        let mut change = None;
        if let Some(index) = changes.iter().position(|(name, _)| key.is(name)) {
            is_applied[index] = true;
            change = Some(&changes[index]);
        }
        if let Some((_, None)) = change {
            // A member is removed together with the comma before it.
            patches.push(Patch::cut(previous_end.unwrap_or(start(key)), end(value)));
        } else {
            // The first member that stays must lose the comma that tied it to a removed one.
            if !has_members && let Some(previous_end) = previous_end {
                patches.push(Patch::cut(previous_end, start(key)));
            }
            if let Some((_, Some(new_value))) = change {
                patches.push(Patch::replace(value, new_value.clone()));
            }
            has_members = true;
        }
        previous_end = Some(end(value));
    }

    let mut added = Rope::default();
    for ((key, value), is_applied) in changes.iter().zip(is_applied) {
        if !is_applied && let Some(value) = value {
            if has_members {
                added.push(",");
            }
            added.push(quote(key) + ":");
            added.append(value);
            has_members = true;
        }
    }
    if !added.is_empty() {
        patches.push(Patch::extend(object, added));
    }
    patches
}

/// A document with patches that lie in it.
pub fn apply(document: &Bytes, patches: Vec<Patch>) -> Rope {
    let mut rope = Rope::default();
    rope.patched(document, document, patches);
    rope
}

/// An object with `changes` made.
pub fn edited(object: &Bytes, changes: Vec<Change>) -> Bytes {
    apply(object, edit(Json::known(object), changes)).into_bytes()
}

/// A JSON array of elements that are JSON text already.
pub fn array<T: AsRef<[u8]>>(elements: impl IntoIterator<Item = T>) -> Bytes {
    let mut bytes = vec![b'['];
    for element in elements {
        if bytes.len() > 1 {
            bytes.push(b',');
        }
        bytes.extend_from_slice(element.as_ref());
    }
    bytes.push(b']');
    bytes.into()
}

/// Joins JSON text that we write with values that we were given.
pub fn concat<const N: usize>(pieces: [&[u8]; N]) -> Bytes {
    pieces.concat().into()
}

/// A copy of a value that does not keep its document in memory.
pub fn copy(value: Json) -> Bytes {
    Bytes::copy_from_slice(value.bytes())
}

/// The address of a value's first byte.
fn start(value: Json) -> usize {
    value.bytes().as_ptr().addr()
}

/// The address just past a value's last byte.
fn end(value: Json) -> usize {
    start(value) + value.bytes().len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_mix_of_changes_gives_the_right_object() {
        let object = Bytes::from(r#"{ "a": 1e3 , "b":[ ], "c" : "x" }"#);
        let keys = ["a", "b", "c", "d"];
        for mix in 0..81 {
            let mut expected: serde_json::Value = serde_json::from_slice(&object).unwrap();
            let mut changes = Vec::new();
            for (at, key) in keys.into_iter().enumerate() {
                match mix / 3_usize.pow(at as u32) % 3 {
                    1 => {
                        changes.push((key, None));
                        expected.as_object_mut().unwrap().remove(key);
                    }
                    2 => {
                        changes.push(set(key, "7"));
                        expected[key] = 7.into();
                    }
                    _ => {}
                }
            }
            assert_eq!(serde_json::from_slice::<serde_json::Value>(&edited(&object, changes)).unwrap(), expected);
        }
    }

    #[test]
    fn what_is_not_changed_keeps_its_bytes() {
        let object = Bytes::from(r#"{ "a": 1e3 , "b":[ ], "c" : "x" }"#);
        assert_eq!(edited(&object, vec![set("b", "0")]), r#"{ "a": 1e3 , "b":0, "c" : "x" }"#);
    }
}
