//! The bytes of a stream that the client has still to be given.
//!
//! Under a policy they are screened on their way in. The gate has judged the calls that stand where the API puts them, so
//! this is what stops one that stands anywhere else.

use std::sync::Arc;

use bytes::Bytes;

use crate::base::splice::Rope;
use crate::conversation::settings::ToolPolicy;
use crate::wire::framing::Framing;
use crate::wire::screen::{has_denied_call, may_name_a_tool};

/// What has been written for the client.
pub struct StreamOutput {
    ready: Rope,
    /// How many of the first bytes of `ready` hold nothing that the journal must have first.
    independent_bytes: usize,
    screen: Option<Box<Screen>>,
}

struct Screen {
    policy: Arc<ToolPolicy>,
    framing: Framing,
    unscreened: Rope,
}

/// The upstream's stream holds a call that the client must not get, and that we cannot answer.
pub struct DeniedCall;

impl StreamOutput {
    pub fn new(policy: Option<Arc<ToolPolicy>>, framing: Framing) -> Self {
        let screen = policy.map(|policy| Box::new(Screen { policy, framing, unscreened: Rope::default() }));
        Self { ready: Rope::default(), independent_bytes: 0, screen }
    }

    pub fn is_screened(&self) -> bool {
        self.screen.is_some()
    }

    /// Where to write whole frames that come from the upstream. [`Self::screen`] must follow.
    pub fn upstreams(&mut self) -> &mut Rope {
        match &mut self.screen {
            Some(screen) => &mut screen.unscreened,
            None => &mut self.ready,
        }
    }

    /// Where to write an error or a keep-alive.
    pub fn ours(&mut self) -> &mut Rope {
        &mut self.ready
    }

    /// Makes the upstream's frames ready for the client, or drops them if any holds a denied call.
    pub fn screen(&mut self) -> Result<(), DeniedCall> {
        let Some(screen) = &mut self.screen else { return Ok(()) };
        let bytes = std::mem::take(&mut screen.unscreened).into_bytes();
        // A name may be hidden in base64.
        if screen.framing == Framing::InvokeChunks || may_name_a_tool(&bytes) {
            let mut decoder = screen.framing.decoder(bytes.len());
            decoder.feed(bytes.clone());
            while let Some(frame) = decoder.next_frame().map_err(|_| DeniedCall)?.or_else(|| decoder.finish()) {
                if has_denied_call(frame.data().bytes(), &|name| screen.policy.allows(name)) {
                    return Err(DeniedCall);
                }
            }
        }
        self.ready.share(&bytes, &bytes);
        Ok(())
    }

    /// Notes that the bytes so far need not wait for the journal.
    pub fn mark_independent(&mut self) {
        self.independent_bytes = self.ready.len();
    }

    pub fn is_empty(&self) -> bool {
        self.ready.is_empty()
    }

    /// Takes the start of the output, as far as it does not depend on the journal.
    pub fn take_independent(&mut self) -> Vec<Bytes> {
        self.ready.split_to(std::mem::take(&mut self.independent_bytes))
    }

    pub fn take(&mut self) -> Vec<Bytes> {
        self.independent_bytes = 0;
        std::mem::take(&mut self.ready).into_spans()
    }
}
