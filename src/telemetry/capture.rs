//! The requests that `[capture]` has kept. They are the only prompts that we ever show, and they stay in memory, so that
//! none is left on a disk by a process that was stopped before it could delete them.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::base::time::Time;
use crate::config::CaptureSection;
use crate::conversation::exchange::CallKind;

/// The capture that this process is making or has made, if any.
#[derive(Default)]
pub struct Captures(Mutex<Option<Capture>>);

/// One agent's latest requests.
#[derive(Clone)]
pub struct Capture {
    pub settings: CaptureSection,
    /// Oldest first.
    pub requests: VecDeque<CapturedRequest>,
    /// How many requests have been dropped to make room for newer ones.
    pub dropped: u64,
    /// The sum of the requests' sizes.
    bytes: usize,
}

/// What a client sent, and each call that we made for it.
#[derive(Clone)]
pub struct CapturedRequest {
    pub id: String,
    pub at: Time,
    pub client: CapturedMessage,
    pub calls: Vec<CapturedCall>,
}

/// One call to the upstream.
#[derive(Clone)]
pub struct CapturedCall {
    pub kind: CallKind,
    pub message: CapturedMessage,
    /// `None` until the upstream has answered.
    pub status: Option<u16>,
}

/// An HTTP request without its credentials.
#[derive(Clone)]
pub struct CapturedMessage {
    /// The request line, and then a line for each header.
    pub head: Arc<str>,
    pub body: Result<Arc<str>, LeftOut>,
}

/// Why a body was not kept.
#[derive(Clone, Copy)]
pub enum LeftOut {
    /// With it, its request alone would take more than `capture.max_size`.
    TooLarge,
    /// It is not JSON, so we could not find the credentials in it.
    Unreadable,
}

impl Captures {
    /// Follows the settings. What was kept is deleted if they no longer name the same agent.
    pub fn configure(&self, settings: Option<&CaptureSection>) {
        let mut current = self.0.lock();
        let Some(settings) = settings.cloned() else {
            *current = None;
            return;
        };
        match &mut *current {
            Some(capture) if capture.settings.tenant == settings.tenant && capture.settings.agent == settings.agent => {
                capture.settings = settings;
                capture.make_room();
            }
            _ => *current = Some(Capture { settings, requests: VecDeque::new(), dropped: 0, bytes: 0 }),
        }
    }

    /// Keeps a request that has made no call yet. The settings are asked again, as they may be newer than the request's.
    pub fn begin(&self, tenant: &str, agent: &str, mut request: CapturedRequest) {
        let mut current = self.0.lock();
        let Some(capture) = &mut *current else { return };
        if !capture.settings.covers(tenant, agent, request.at) {
            return;
        }
        request.client.fit_into(capture.settings.max_size);
        capture.bytes += request.size();
        capture.requests.push_back(request);
        capture.make_room();
    }

    /// Adds a call to a request, unless that has been dropped.
    pub fn add_call(&self, id: &str, mut call: CapturedCall) {
        let mut current = self.0.lock();
        let Some(capture) = &mut *current else { return };
        let max_size = capture.settings.max_size;
        let Some(request) = capture.find_mut(id) else { return };
        call.message.fit_into(max_size.saturating_sub(request.size()));
        let size = call.message.size();
        request.calls.push(call);
        capture.bytes += size;
        capture.make_room();
    }

    /// Notes how the upstream answered a request's latest call.
    pub fn answered(&self, id: &str, status: u16) {
        if let Some(capture) = &mut *self.0.lock()
            && let Some(call) = capture.find_mut(id).and_then(|request| request.calls.last_mut())
        {
            call.status = Some(status);
        }
    }

    /// Deletes all that was kept, if its time has come.
    pub fn expire(&self, now: Time) {
        if let Some(capture) = &mut *self.0.lock()
            && now >= capture.settings.deleted_at()
        {
            capture.requests = VecDeque::new();
            capture.bytes = 0;
        }
    }

    /// A copy, which shares the bodies. Returns `None` if the settings have no `[capture]`.
    pub fn read(&self, now: Time) -> Option<Capture> {
        self.expire(now);
        self.0.lock().clone()
    }
}

impl Capture {
    pub fn find(&self, id: &str) -> Option<&CapturedRequest> {
        self.requests.iter().rfind(|request| request.id == id)
    }

    fn find_mut(&mut self, id: &str) -> Option<&mut CapturedRequest> {
        self.requests.iter_mut().rfind(|request| request.id == id)
    }

    fn make_room(&mut self) {
        while self.requests.len() > self.settings.max_requests || self.bytes > self.settings.max_size {
            let Some(oldest) = self.requests.pop_front() else { return };
            self.bytes -= oldest.size();
            self.dropped += 1;
        }
    }
}

impl CapturedRequest {
    /// The bytes of all its heads and bodies.
    pub fn size(&self) -> usize {
        self.client.size() + self.calls.iter().map(|call| call.message.size()).sum::<usize>()
    }
}

impl CapturedMessage {
    fn size(&self) -> usize {
        self.head.len() + self.body.as_deref().map_or(0, str::len)
    }

    fn fit_into(&mut self, room: usize) {
        if self.body.is_ok() && self.size() > room {
            self.body = Err(LeftOut::TooLarge);
        }
    }
}

impl LeftOut {
    /// Completes the sentence "The body was not kept, because".
    pub fn cause(self) -> &'static str {
        match self {
            Self::TooLarge => "its request would be larger than `capture.max_size`",
            Self::Unreadable => "it is not JSON, so a credential in it could not be found",
        }
    }
}
