//! Moves a large request's work from its worker to helper threads, where it holds up no other request.
//!
//! Nearly every step of a request takes time in proportion to its tools or its body, down to freeing them. So the steps
//! are not moved one by one. The request's whole future is polled on a helper thread whenever it is woken, and dropped
//! on one. Its sockets and timers stay with the worker's runtime, and it holds no thread while it waits for them.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::{Stream, StreamExt, stream};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Notify;

use super::intake::LARGE_BODY;
use crate::wire::tools::Toolset;

/// Work on more tools than this, or on more bytes of them, would hold up every other request on its worker.
const MANY_TOOLS: usize = 1000;
pub const LARGE_TOOLS: usize = 1 << 20;
/// Helpers start as they are needed, and end when idle. There may be many, so that a few large requests do not make
/// other large ones, or the lookup of an upstream's address, wait for a thread.
const MAX_HELPERS_PER_RUNTIME: usize = 32;

thread_local! {
    static IS_HELPER: Cell<bool> = const { Cell::new(false) };
}

/// A runtime for one thread, with helpers of its own.
pub fn runtime() -> std::io::Result<Runtime> {
    Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_HELPERS_PER_RUNTIME)
        .thread_name("helper")
        .on_thread_start(|| IS_HELPER.set(true))
        .build()
}

/// Whether the caller runs on a helper thread. A task that it spawns runs on that helper's worker.
pub fn is_on_helper() -> bool {
    IS_HELPER.get()
}

/// Whether a request with a body of this many bytes, and with these tools, belongs on helper threads.
pub fn is_large(body_bytes: usize, toolset: &Toolset) -> bool {
    body_bytes > LARGE_BODY || toolset.tools.len() > MANY_TOOLS || toolset.list.json.len() > LARGE_TOOLS
}

/// Runs `work` on a helper thread. If it panics, so does the caller.
pub async fn call<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    if is_on_helper() {
        return work();
    }
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Runs a future on helper threads. Dropping the result cancels it, as it would any future.
pub async fn run<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    if is_on_helper() {
        return Box::pin(future).await;
    }
    let wakeup = Arc::new(Wakeup::default());
    let mut waiting = DropOnHelper::new(Box::pin(future));
    loop {
        let waker = Waker::from(wakeup.clone());
        let polled = call(move || {
            let mut future = waiting.into_inner();
            match future.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(output) => ControlFlow::Break(output),
                Poll::Pending => ControlFlow::Continue(DropOnHelper::new(future)),
            }
        });
        waiting = match polled.await {
            ControlFlow::Break(output) => return output,
            ControlFlow::Continue(future) => future,
        };
        wakeup.0.notified().await;
    }
}

/// Produces a stream's items on helper threads, each when it is asked for.
pub fn stream<T: Send + 'static>(items: impl Stream<Item = T> + Send + 'static) -> impl Stream<Item = T> + Send {
    stream::unfold(DropOnHelper::new(Box::pin(items)), |items| {
        run(async move {
            let mut items = items.into_inner();
            let item = items.next().await?;
            Some((item, DropOnHelper::new(items)))
        })
    })
}

/// Tells the task on the worker that its future can go on. A wakeup that comes during a poll is kept until after it.
#[derive(Default)]
struct Wakeup(Notify);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// A value whose destructor runs on a helper thread. That of a request settles it, and frees its tools.
struct DropOnHelper<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> DropOnHelper<T> {
    fn new(value: T) -> Self {
        Self(Some(value))
    }

    fn into_inner(mut self) -> T {
        self.0.take().expect("only this method and the destructor take the value")
    }
}

impl<T: Send + 'static> Drop for DropOnHelper<T> {
    fn drop(&mut self) {
        // A runtime that shuts down drops the work that it has not begun, and waits for the rest. So the value is
        // always dropped before the process ends.
        if let Some(value) = self.0.take()
            && !is_on_helper()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn_blocking(move || drop(value));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::sync::oneshot;
    use tokio::time::{sleep, timeout};

    use super::*;

    /// Says whether it was dropped on a helper.
    struct Witness(Option<oneshot::Sender<bool>>);

    impl Drop for Witness {
        fn drop(&mut self) {
            let _ = self.0.take().unwrap().send(is_on_helper());
        }
    }

    #[test]
    fn every_item_is_made_on_a_helper_even_after_a_wait() {
        let places = stream::iter(0..3).then(|_| async {
            sleep(Duration::from_millis(1)).await;
            is_on_helper()
        });
        assert_eq!(runtime().unwrap().block_on(stream(places).collect::<Vec<_>>()), [true; 3]);
    }

    #[test]
    fn a_cancelled_future_is_dropped_on_a_helper() {
        let (sender, dropped) = oneshot::channel();
        let witness = Witness(Some(sender));
        let endless = run(async move {
            let _witness = witness;
            std::future::pending::<()>().await;
        });
        runtime().unwrap().block_on(async {
            assert!(timeout(Duration::from_millis(20), endless).await.is_err());
            assert_eq!(dropped.await, Ok(true));
        });
    }
}
