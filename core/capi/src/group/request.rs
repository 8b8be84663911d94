//! Non-blocking and persistent collectives.

use super::buffers::Memory;
use super::collective::plait_collective;
use super::plait_group;
use crate::args::{create, given, release};
use crate::options::{PLAIT_FOREVER, duration};
use crate::status::{PLAIT_PENDING, guard, plait_error, plait_status};
use plait::Result;
use plait::group::Request;
use plait::internal::check_may_wait;
use plait_base::{error, try_lock};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// The pause of a thread that finds another waiting for the same request.
const PAUSE: Duration = Duration::from_micros(200);

/// A collective that can be started any number of times. From a start on, its buffers are plait's
/// until plait_request_wait gives other than PLAIT_PENDING, or plait_request_free returns.
pub struct plait_request(Mutex<Request<Memory>>);

impl plait_request {
    /// # Safety
    /// The collective is null or valid.
    unsafe fn new(
        group: Option<&plait_group>,
        collective: *const plait_collective,
    ) -> Result<Self> {
        let group = &given(group, "group")?.0;
        let prepare = |collective, memory| Ok(Self(Mutex::new(group.prepare(collective, memory)?)));
        // SAFETY: as the caller vouches, and the request is not dropped while it runs.
        unsafe { plait_collective::read(collective)?.translate(group, prepare) }
    }

    fn start(&self) -> Result<()> {
        let busy = || error!(InvalidInput, "another call is using the request");
        try_lock(&self.0).ok_or_else(busy)?.start()
    }

    /// Returns whether it is over. To queue behind a thread that waits would overrun `timeout`.
    fn wait(&self, mut timeout: Option<Duration>) -> Result<bool> {
        loop {
            match (try_lock(&self.0), timeout) {
                (Some(mut request), None) => return request.wait().map(|()| true),
                (Some(mut request), Some(Duration::ZERO)) => return request.test(),
                (Some(mut request), Some(timeout)) => return request.try_wait(timeout),
                (None, Some(Duration::ZERO)) => return Ok(false),
                (None, _) => check_may_wait()?,
            }
            let before = Instant::now();
            thread::sleep(PAUSE.min(timeout.unwrap_or(PAUSE)));
            timeout = timeout.map(|left| left.saturating_sub(before.elapsed()));
        }
    }
}

impl Drop for plait_request {
    fn drop(&mut self) {
        // Rust's request would run on, and the program could never know when to free its buffers.
        let request = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        _ = request.wait();
    }
}

/// Starts a collective, and does not wait. It moves even while the program makes no call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_group_start(
    group: Option<&plait_group>,
    collective: *const plait_collective,
    request: Option<&mut *mut plait_request>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    let start = || {
        // SAFETY: the header's contract.
        let request = unsafe { plait_request::new(group, collective) }?;
        request.start()?;
        Ok(request)
    };
    guard(error, || create(request, "request", start))
}

/// Checks and plans a collective for plait_request_start. It involves no other rank, and does not
/// touch the buffers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_group_prepare(
    group: Option<&plait_group>,
    collective: *const plait_collective,
    request: Option<&mut *mut plait_request>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    // SAFETY: the header's contract.
    guard(error, || create(request, "request", || unsafe { plait_request::new(group, collective) }))
}

/// Starts a request as its group's next collective. A wait must have seen the end of its last run.
#[unsafe(no_mangle)]
pub extern "C" fn plait_request_start(
    request: Option<&plait_request>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || given(request, "request")?.start())
}

/// Waits for up to `wait_ns`, of which zero only tests. It gives PLAIT_PENDING if the collective
/// goes on, and else the outcome of its last start: PLAIT_OK if there was none.
#[unsafe(no_mangle)]
pub extern "C" fn plait_request_wait(
    request: Option<&plait_request>,
    wait_ns: u64,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    let mut is_over = true;
    let status = guard(error, || {
        let timeout = (wait_ns != PLAIT_FOREVER).then(|| duration(wait_ns));
        is_over = given(request, "request")?.wait(timeout)?;
        Ok(())
    });
    if is_over { status } else { PLAIT_PENDING }
}

/// Frees a request. If it is running, this first waits for its end, so the buffers can be freed
/// next. To end it at once, abort its group.
#[unsafe(no_mangle)]
pub extern "C" fn plait_request_free(request: Option<Box<plait_request>>) {
    release(request);
}
