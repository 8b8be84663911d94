use super::frame::{HEADER_BYTES, MAX_BODY, encode};
use super::keepalive::{Pulse, Watch};
use super::*;
use crate::Head;
use crate::conformance_kit::{End, config, eventually, pattern, tcp_streams};
use plait_base::ErrorKind;
use proptest::prelude::*;
use socket2::{SockFilter, SockRef};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

/// The shortest keepalive that the settings allow.
pub const KEEPALIVE: Duration = Duration::from_secs(2);

/// A lane, and the bare socket at its other end.
fn lane_and_socket(keepalive: Option<Duration>) -> (End, TcpStream) {
    let [ours, theirs] = tcp_streams();
    (End::tcp(ours, keepalive), theirs)
}

pub fn framed(number: u64, len: usize) -> Vec<u8> {
    [&encode(Head(number, !number), len)[..], &pattern(number, len)].concat()
}

#[test]
fn the_first_frame_goes_at_once_in_the_documented_form() {
    let (mut lane, mut socket) = lane_and_socket(None);
    assert_eq!(lane.send(Head(0x0102, 0x03), b"hi").ticket, 0);
    let mut bytes = [0; HEADER_BYTES + 2];
    socket.read_exact(&mut bytes).unwrap();
    assert_eq!(&bytes, b"\x02\0\0\0\x02\x01\0\0\0\0\0\0\x03\0\0\0\0\0\0\0hi");
}

#[test]
fn a_burst_is_held_and_an_answer_is_not() {
    let [mut near, mut far] = tcp_streams().map(|stream| End::tcp(stream, None));
    for _ in 0..100 {
        assert_eq!(near.send(Head(0, 0), b"ping").ticket, 0);
        far.recv().unwrap();
        assert_eq!(far.send(Head(0, 0), b"pong").ticket, 0);
        near.recv().unwrap();
    }
    // On a busy machine many bursts are too slow to count, and must not fill the socket.
    let held = eventually(|| {
        while far.try_recv().unwrap().is_some() {}
        far.lane.release();
        (0..8).map(|_| near.send(Head(0, 0), b"burst")).find(|sent| sent.ticket > 0)
    });
    assert!(near.lane.flush() >= held.ticket);
}

#[test]
fn a_large_body_is_offered_once_and_placed_if_asked() {
    for places in [false, true] {
        let (mut lane, mut socket) = lane_and_socket(None);
        let bytes = [framed(1, 40_000), framed(2, 5)].concat();
        socket.write_all(&bytes[..1000]).unwrap();
        lane.places = places;
        if !places {
            let offer = eventually(|| lane.lane.recv().unwrap());
            assert!(offer.is_offer() && offer.head == Head(1, !1) && offer.body.len == 40_000);
            assert!(lane.lane.recv().unwrap().is_none());
        }
        eventually(|| (lane.try_recv() == Ok(None) && lane.lane.park(false)).then_some(()));
        socket.write_all(&bytes[1000..]).unwrap();
        assert!(lane.recv().unwrap() == (Head(1, !1), pattern(1, 40_000)));
        assert_eq!(lane.recv().unwrap(), (Head(2, !2), pattern(2, 5)));
        assert_eq!(lane.placed, usize::from(places));
    }
}

#[test]
fn a_lane_that_rests_between_reads_never_parks_on_input() {
    let [ours, mut socket] = tcp_streams();
    let (spy, mut lane) = (ours.try_clone().unwrap(), End::tcp(ours, None));
    spy.set_nonblocking(true).unwrap();
    socket.set_nodelay(true).unwrap();
    lane.places = true;
    let has_input = || spy.peek(&mut [0]).is_ok();
    let bytes = framed(1, MAX_BODY);
    let (most, last) = bytes.split_at(bytes.len() - 1);
    for piece in most.chunks(512) {
        // Many of these come within the rest that the last read began.
        socket.write_all(piece).unwrap();
        eventually(|| has_input().then_some(()));
        assert!(!lane.lane.park(false));
        while has_input() {
            assert_eq!(lane.try_recv(), Ok(None));
        }
    }
    lane.lane.release();
    socket.write_all(last).unwrap();
    assert!(lane.recv().unwrap() == (Head(1, !1), pattern(1, MAX_BODY)));
    assert_eq!(lane.placed, 1);
}

#[test]
fn an_overlong_frame_or_a_cut_one_fails_the_lane() {
    for (len, kind) in [(MAX_BODY, ErrorKind::PeerLost), (MAX_BODY + 1, ErrorKind::Protocol)] {
        let (mut lane, mut socket) = lane_and_socket(None);
        socket.write_all(&[&framed(1, 9)[..], &encode(Head(0, 0), len), b"part"].concat()).unwrap();
        drop(socket);
        let (frames, why) = lane.recv_all();
        assert_eq!((frames.len(), why.kind()), (1, kind));
        assert_eq!(lane.try_send(Head(0, 0), &[]), None);
    }
}

#[test]
fn a_write_error_waits_for_what_is_readable() {
    let (mut lane, mut socket) = lane_and_socket(None);
    socket.write_all(&framed(1, 9)).unwrap();
    SockRef::from(&socket).set_linger(Some(Duration::ZERO)).unwrap();
    drop(socket);
    eventually(|| lane.try_send(Head(0, 0), &[]).is_none().then_some(()));
    let (frames, why) = lane.recv_all();
    assert_eq!((frames.len(), why.kind()), (1, ErrorKind::PeerLost));
}

#[test]
fn closing_with_unread_input_keeps_what_the_kernel_took() {
    let (mut lane, mut socket) = lane_and_socket(None);
    socket.write_all(&framed(1, 9)).unwrap();
    eventually(|| (!lane.lane.park(false)).then_some(()));
    // Only the last frame can be partly staged.
    let whole = lane.fill(MAX_BODY).len() - 1;
    drop(lane);
    assert!(socket.read_to_end(&mut Vec::new()).unwrap() >= whole * (HEADER_BYTES + MAX_BODY));
}

/// Makes the kernel drop all that comes for `socket`, as if its host were gone.
pub fn silence(socket: &TcpStream) {
    let drop_all = SockFilter::new((libc::BPF_RET | libc::BPF_K) as u16, 0, 0, 0);
    SockRef::from(socket).attach_filter(&[drop_all]).unwrap();
}

/// Fills the peer's window and our socket.
pub fn jam(lane: &mut End) -> usize {
    let mut frames = 0;
    eventually(|| {
        thread::sleep(Duration::from_millis(300));
        let more = lane.fill(MAX_BODY).len();
        frames += more;
        (more == 0).then_some(frames)
    })
}

pub fn assert_reported_silent(mut lane: End) {
    let began = Instant::now();
    let why = lane.recv().unwrap_err();
    // Loose enough for a loaded machine, yet sooner than the kernel gives up resending.
    assert!(began.elapsed() < KEEPALIVE * 4);
    assert_eq!(why.kind(), ErrorKind::PeerLost);
    assert!(why.to_string().contains("keepalive_timeout"), "{why}");
}

#[test]
fn a_silent_host_is_reported_when_idle() {
    let (lane, socket) = lane_and_socket(Some(KEEPALIVE));
    silence(&socket);
    assert_reported_silent(lane);
}

#[test]
fn a_silent_host_is_reported_when_sending() {
    let (mut lane, socket) = lane_and_socket(Some(KEEPALIVE));
    // By now the task has found the lane idle, and the send has to wake it.
    thread::sleep(KEEPALIVE / 4);
    silence(&socket);
    lane.send(Head(0, 0), b"anyone?");
    assert_reported_silent(lane);
}

#[test]
fn a_silent_host_is_reported_behind_a_full_window() {
    let (mut lane, socket) = lane_and_socket(Some(KEEPALIVE));
    jam(&mut lane);
    silence(&socket);
    assert_reported_silent(lane);
}

#[test]
fn a_peer_that_only_stops_reading_is_spared() {
    let [mut tx, mut rx] = tcp_streams().map(|stream| End::tcp(stream, Some(KEEPALIVE)));
    let frames = jam(&mut tx);
    thread::sleep(KEEPALIVE * 2);
    assert_eq!(tx.try_recv(), Ok(None));
    (0..frames).for_each(|_| assert_eq!(rx.recv().unwrap().1.len(), MAX_BODY));
}

#[test]
fn one_unanswered_probe_after_a_long_back_off_is_no_verdict() {
    let mut watch = Watch::new(KEEPALIVE);
    let quiet = Pulse { silence: KEEPALIVE * 50, has_output: true, ..Pulse::default() };
    let probed = Pulse { unanswered: true, ..quiet };
    let lossy = Pulse { silence: KEEPALIVE / 2, ..probed };
    let verdicts = [quiet, quiet, probed, quiet, lossy, lossy, probed].map(|it| watch.is_lost(it));
    assert_eq!(verdicts, [false, false, false, false, false, false, true]);
}

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn frames_survive_any_split_and_garbage_ends_them(
        seed: [u8; 8],
        sizes in prop::collection::vec(prop_oneof![8 => 0..100usize, 2 => 0..=MAX_BODY, 1 => Just(MAX_BODY)], 0..24),
        garbage in prop::collection::vec(prop_oneof![Just(0), any::<u8>()], 0..200),
    ) {
        let mut bytes = seed.to_vec();
        (0..).zip(&sizes).for_each(|(number, &len)| bytes.extend(framed(number, len)));
        prop_assert_eq!(fuzz_tcp_frames(&bytes), sizes.len());
        bytes.extend(garbage);
        prop_assert!(fuzz_tcp_frames(&bytes) >= sizes.len());
    }
}
