//! Builds a document out of spans of another, with no copy of the large ones.

use bytes::Bytes;

use crate::base::json::{Json, Member, quote};

/// Bytes in order, held as shared spans and small copies.
#[derive(Clone, Debug, Default)]
pub struct Rope {
    spans: Vec<Bytes>,
    open: Vec<u8>,
}

impl Rope {
    pub fn push(&mut self, bytes: impl AsRef<[u8]>) {
        self.open.extend_from_slice(bytes.as_ref());
    }

    /// Appends `span`, which lies in `owner`.
    pub fn share(&mut self, owner: &Bytes, span: &[u8]) {
        if span.len() < WORTH_SHARING {
            return self.push(span);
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

    /// Takes the first `length` bytes.
    pub fn split_to(&mut self, mut length: usize) -> Vec<Bytes> {
        self.seal();
        let mut head = Vec::new();
        self.spans.retain_mut(|span| {
            let taken = length.min(span.len());
            head.extend((taken > 0).then(|| span.split_to(taken)));
            length -= taken;
            !span.is_empty()
        });
        head
    }

    pub fn into_spans(mut self) -> Vec<Bytes> {
        self.seal();
        self.spans
    }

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
        Self { spans: Vec::from_iter(Some(bytes).filter(|bytes| !bytes.is_empty())), open: Vec::new() }
    }
}

/// A replacement for a span. It knows the span by address, so it applies to any document that contains it.
#[derive(Debug)]
pub struct Patch {
    address: usize,
    length: usize,
    with: Rope,
}

impl Patch {
    pub fn replace(value: Json, with: impl Into<Rope>) -> Self {
        Self { address: start(value), length: value.bytes().len(), with: with.into() }
    }

    pub fn before(value: Json, with: impl Into<Rope>) -> Self {
        Self { address: start(value), length: 0, with: with.into() }
    }

    pub fn after(value: Json, with: impl Into<Rope>) -> Self {
        Self { address: end(value), length: 0, with: with.into() }
    }

    /// Just inside the opening quote or bracket.
    pub fn prepend(value: Json, with: impl Into<Rope>) -> Self {
        Self { address: start(value) + 1, length: 0, with: with.into() }
    }

    /// Just inside the closing quote or bracket.
    pub fn extend(value: Json, with: impl Into<Rope>) -> Self {
        Self { address: end(value) - 1, length: 0, with: with.into() }
    }
}

/// A key's new value, or `None` to remove the key.
pub type Change<'a> = (&'a str, Option<Rope>);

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
    let mut used = vec![false; changes.len()];
    let (mut kept_any, mut previous_end) = (false, None);
    for Member { key, value } in members {
        let change = changes.iter().position(|(name, _)| key.is(name));
        let from = previous_end.replace(end(value));
        let cut = |from: usize, to: usize| Patch { address: from, length: to - from, with: Rope::default() };
        match change.inspect(|at| used[*at] = true).map(|at| &changes[at].1) {
            Some(None) => patches.push(cut(from.unwrap_or(start(key)), end(value))),
            new => {
                // The first member that stays must lose the comma that tied it to a removed one.
                patches.extend(from.filter(|_| !kept_any).map(|from| cut(from, start(key))));
                patches.extend(new.and_then(Option::clone).map(|new| Patch::replace(value, new)));
                kept_any = true;
            }
        }
    }
    let mut added = Rope::default();
    for ((key, value), _) in changes.iter().zip(used).filter(|(_, used)| !used) {
        if let Some(value) = value {
            added.push(if std::mem::replace(&mut kept_any, true) { "," } else { "" });
            added.push(quote(key) + ":");
            added.append(value);
        }
    }
    patches.extend((!added.is_empty()).then(|| Patch::extend(object, added)));
    patches
}

pub fn apply(document: &Bytes, patches: Vec<Patch>) -> Rope {
    let mut rope = Rope::default();
    rope.patched(document, document, patches);
    rope
}

/// An object with `changes` made.
pub fn edited(object: &Bytes, changes: Vec<Change>) -> Bytes {
    apply(object, edit(Json::known(object), changes)).into_bytes()
}

pub fn array<T: AsRef<[u8]>>(elements: impl IntoIterator<Item = T>) -> Bytes {
    let mut bytes = vec![b'['];
    for element in elements {
        bytes.extend((bytes.len() > 1).then_some(b','));
        bytes.extend_from_slice(element.as_ref());
    }
    bytes.push(b']');
    bytes.into()
}

/// Joins JSON text that we write with values that we were given.
pub fn concat<const N: usize>(pieces: [&[u8]; N]) -> Bytes {
    pieces.concat().into()
}

pub fn copy(value: Json) -> Bytes {
    Bytes::copy_from_slice(value.bytes())
}

fn start(value: Json) -> usize {
    value.bytes().as_ptr().addr()
}

fn end(value: Json) -> usize {
    start(value) + value.bytes().len()
}

/// Below this, a copy is cheaper than one more buffer in a vectored write.
const WORTH_SHARING: usize = 4096;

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
                    1 => (changes.push((key, None)), expected.as_object_mut().unwrap().remove(key)).0,
                    2 => (changes.push(set(key, "7")), expected[key] = 7.into()).0,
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
