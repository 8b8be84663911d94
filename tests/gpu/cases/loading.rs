//! When the driver is loaded and started, and what happens where it cannot be.

use crate::flows::Flow;
use plait::{Buffer, ErrorKind, MemoryType, Rights};
use plait_gpu_tests::{Kind, Link, MIB, Way, cuda, sim, skip};

/// Every flow, short and long, with no hint.
fn move_memory(link: &Link, kind: Kind) {
    for len in [8, MIB] {
        let (ours, theirs) = (link.a.alloc(kind, len), link.b.alloc(kind, len));
        Flow::ALL.iter().for_each(|flow| flow.check(link, ours, theirs));
    }
}

#[test]
fn host_memory_alone_loads_no_driver_starts_none_and_makes_no_context() {
    for way in [Way::SHM, Way::TCP] {
        let link @ Link { a, b, .. } = &way.link();
        move_memory(link, Kind::Host);
        for party in [a, b] {
            party.run(|_| assert!(!cuda::is_loaded() && cuda::is_installed() && cuda::is_loaded()));
        }
        // plait looks for a driver once in each tick of the coarse clock.
        [a, b].iter().for_each(|it| {
            it.run(|_| plait_gpu_tests::until(plait::internal::may_have_gpu_memory))
        });
        move_memory(link, Kind::Host);
        [a, b]
            .iter()
            .for_each(|it| it.run(|_| (assert!(!cuda::is_initialised()), cuda::start()).1));
        move_memory(link, Kind::Host);
        for party in [a, b] {
            party.run(|side| {
                assert!(!plait::info::gpus().unwrap().is_empty());
                assert!(!(0..cuda::devices()).any(cuda::is_primary_active));
                assert!(!sim::is_on() || sim::count(c"contexts") == 0);
                assert_eq!(side.counter("staging_memory"), 0);
            });
        }
    }
}

#[test]
fn gpu_memory_is_recognised_though_the_driver_came_after_the_worker() {
    for way in [Way::SHM, Way::TCP] {
        let link @ Link { a, b, .. } = &way.link();
        move_memory(link, Kind::Host);
        [a, b].iter().for_each(|it| it.run(|_| assert!(!cuda::is_loaded())));
        move_memory(link, Kind::Cuda);
        assert!(a.count("staging_memory") > 0);
    }
}

#[test]
fn a_hint_of_gpu_memory_and_a_length_are_checked() {
    let Link { a, .. } = &Way::SELF.link();
    let (host, gpu) = (a.alloc(Kind::Host, 8), a.alloc(Kind::Cuda, 8));
    a.run(move |_| {
        for (addr, len, hint) in
            [(host.addr(), 8, Some(MemoryType::Cuda)), (gpu.addr(), 64 * MIB, None)]
        {
            // SAFETY: the buffer is never used.
            let made = unsafe { Buffer::from_memory(addr as _, len, hint) };
            assert_eq!(made.unwrap_err().kind(), ErrorKind::InvalidInput);
        }
    });
}

/// Checks each way to ask for CUDA, and that host memory moves all the same.
fn check_refusals(link: &Link, has_driver: bool) {
    link.a.run(move |side| {
        let mut errors = vec![plait::info::gpus().unwrap_err()];
        for memory in [MemoryType::Pinned, MemoryType::Cuda, MemoryType::Managed] {
            errors.push(side.context().allocate_in(memory, None, 8, Rights::ALL).unwrap_err());
        }
        // SAFETY: the buffer is never used.
        let made = unsafe { Buffer::from_memory(b"8 bytes.".as_ptr(), 8, Some(MemoryType::Cuda)) };
        errors.push(made.unwrap_err());
        for error in errors {
            assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
            let cause = if has_driver { "CUDA_VISIBLE_DEVICES" } else { "libcuda.so.1" };
            assert!(error.to_string().contains(cause), "{error}");
        }
    });
    move_memory(link, Kind::Host);
}

#[test]
fn with_no_driver_asking_for_cuda_says_so() {
    let hidden = [("LD_LIBRARY_PATH", "")];
    if Way::SELF.process(&hidden).run(|_| cuda::is_installed()) {
        return skip("the system's driver cannot be hidden");
    }
    check_refusals(&Way::SHM.link_with(&hidden), false);
}

#[test]
fn with_no_device_asking_for_cuda_says_so() {
    let hidden = [("CUDA_VISIBLE_DEVICES", ""), ("PLAIT_TEST_GPU_DEVICES", "0")];
    check_refusals(&Way::SHM.link_with(&hidden), true);
}
