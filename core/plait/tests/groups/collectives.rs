//! The results of collectives.

use crate::kit::*;
use crate::reference::{Case, Combine, InPlace, Op, check_all};
use plait::Group;
use plait::group::{Bf16, Buffers, Collective, Data, Datatype, F16, Reduction};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

/// The elements of a block that reach recursive halving and direct exchange, rings, and slices.
const MEDIUM: usize = 1100;
const RING: usize = 4200;
const SLICED: usize = 17_000;

#[test]
fn short_and_empty_data_with_every_root() {
    for size in [1, 2, 3, 4, 5, 6] {
        ranks(size, &|group, _| {
            let roots = Vec::from_iter(0..size);
            for (round, block) in [0, 1, 1, 7, 7, 7].into_iter().enumerate() {
                check_all(&group, &roots, block, round);
            }
            group.close().unwrap();
        });
    }
}

#[test]
fn longer_data_with_every_root() {
    for size in [1, 2, 3, 5] {
        ranks(size, &|group, _| {
            for (round, block) in [MEDIUM, RING].into_iter().enumerate() {
                check_all(&group, &Vec::from_iter(0..size), block, round + size);
            }
            (0..3).for_each(|round| check_all(&group, &[round % size], SLICED, round));
            group.close().unwrap();
        });
    }
}

#[test]
fn seventeen_ranks() {
    ranks_with(&[], 17, &|group, _| {
        check_all(&group, &[0, 7, 16], 3, 0);
        check_all(&group, &[11], MEDIUM, 1);
        group.close().unwrap();
    });
}

#[test]
fn a_broadcast_of_several_slices() {
    ranks_with(&[], 3, &|group, _| {
        let (op, len, in_place) = (Op::Broadcast(1), (3 << 19) + 5, InPlace::All);
        Case { op, is_variable: false, len, in_place, seed: 0 }.trial(&group).run(&group).unwrap();
    });
}

/// A message's tag has 12 bits for the number of its collective.
#[test]
fn thousands_of_collectives_in_a_row() {
    ranks_with(&[], 2, &|group, _| {
        let (op, in_place) = (Op::Reduce(0, Combine::Sum), InPlace::None);
        for seed in 0..9000 {
            let case = Case { op, is_variable: false, len: 1, in_place, seed };
            case.trial(&group).run(&group).unwrap();
        }
    });
}

#[test]
fn short_broadcasts_arrive_in_streams_and_in_turn() {
    for size in [2, 3] {
        ranks_with(&[], size, &|group, _| {
            for round in 0..6000 {
                let root = if round < 5000 { 0 } else { round % size };
                let wanted = Vec::from_iter((0..round % 47).map(|at| (round + at) as u8));
                let mut data =
                    if group.rank() == root { wanted.clone() } else { vec![0; wanted.len()] };
                group.run(Collective::broadcast(root), &mut data).unwrap();
                assert_eq!(data, wanted);
            }
        });
    }
}

#[test]
fn nobody_leaves_a_barrier_before_the_last_has_come() {
    for transport in TRANSPORTS {
        let arrivals = AtomicUsize::new(0);
        ranks_with(&[("transports", transport)], 5, &|group, _| {
            for late in 0..5 {
                if group.rank() == late {
                    thread::sleep(SOON / 4);
                }
                arrivals.fetch_add(1, SeqCst);
                barrier(&group).unwrap();
                assert!(arrivals.load(SeqCst) >= 5 * (late + 1));
            }
        });
    }
}

/// Elements of any type, at an odd address.
struct Unaligned<'a>(Datatype, &'a mut [u8]);

// SAFETY: it borrows the bytes exclusively.
unsafe impl Data for Unaligned<'_> {
    fn buffers(&mut self) -> Buffers {
        Buffers::in_place(self.0, self.1[1..].as_mut_ptr(), (self.1.len() - 1) / self.0.width())
    }
}

fn encode(datatype: Datatype, value: i64) -> Vec<u8> {
    match datatype {
        Datatype::F16 => F16::from_f32(value as f32).0.to_le_bytes().into(),
        Datatype::Bf16 => Bf16::from_f32(value as f32).0.to_le_bytes().into(),
        Datatype::F32 => (value as f32).to_le_bytes().into(),
        Datatype::F64 => (value as f64).to_le_bytes().into(),
        _ => value.to_le_bytes()[..datatype.width()].into(),
    }
}

#[test]
fn every_built_in_reduction_of_every_type_needs_no_alignment() {
    use {Datatype::*, Reduction::*};
    ranks_with(&[], 3, &|group, _| {
        let inputs @ [a, b, c] = [6, -3, 7];
        for datatype in [I8, I16, I32, I64, U8, U16, U32, U64, F16, Bf16, F32, F64] {
            let (min, max) = if matches!(datatype, U8 | U16 | U32 | U64) { (a, b) } else { (b, c) };
            let mut results = vec![(Sum, a + b + c), (Product, a * b * c), (Min, min), (Max, max)];
            if !matches!(datatype, F16 | Bf16 | F32 | F64) {
                results.extend([(And, a & b & c), (Or, a | b | c), (Xor, a ^ b ^ c)]);
            }
            for (reduction, result) in results {
                let bytes = |value| [vec![0], encode(datatype, value).repeat(77)].concat();
                let (mut got, it) =
                    (bytes(inputs[group.rank()]), Collective::all_reduce(reduction));
                group.run(it.clone(), Unaligned(datatype, &mut got)).unwrap();
                assert_eq!(got, bytes(result), "{it:?} of {datatype}");
            }
        }
    });
}

#[test]
fn a_custom_reduction_gets_whole_elements_of_an_odd_width() {
    ranks_with(&[], 3, &|group, _| {
        // Keeps the first byte of the lowest rank and the last of the highest, and adds the middle.
        let join = Reduction::custom(false, |left: &[[u8; 3]], right: &mut [[u8; 3]]| {
            left.iter().zip(right).for_each(|(l, r)| *r = [l[0], l[1] + r[1], r[2]]);
        });
        for len in [1, LONG] {
            let mut data = vec![[group.rank() as u8 + 1; 3]; len];
            group.run(Collective::all_reduce(join.clone()), &mut data).unwrap();
            assert!(data == vec![[1, 6, 3]; len]);
        }
    });
}

/// Sums of these depend on their order. Some are subnormal, and some NaNs with payloads.
fn awkward_floats(rank: usize, len: usize) -> Vec<f32> {
    let float = |index: usize| {
        let noise = ((index * 31 + rank + 1) as u32).wrapping_mul(0x9e37_79b9);
        f32::from_bits(match index % 5 {
            0 => noise & 0x807f_ffff,
            1 if rank > 1 => noise | 0x7fc0_0000,
            _ => noise & 0x83ff_ffff | 0x4000_0000,
        })
    };
    (0..len).map(float).collect()
}

/// Has this thread flush subnormals to zero while it runs `body`.
fn flushing(body: &mut dyn FnMut()) {
    let set = |_control: u32| {
        // SAFETY: no floating-point code of the test's own runs until the default is back.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::asm!("ldmxcsr [{}]", in(reg) &_control);
        }
    };
    set(0x9fc0);
    body();
    set(0x1f80);
}

fn float_bits(group: &Group, len: usize, is_odd: bool) -> Vec<u32> {
    let mut data = awkward_floats(group.rank(), len);
    if is_odd {
        thread::sleep(SOON / 10);
        flushing(&mut || _ = group.run(sum(), &mut data).unwrap());
    } else {
        group.run(sum(), (&data.clone(), &mut data)).unwrap();
    }
    data.into_iter().map(f32::to_bits).collect()
}

#[test]
fn floats_have_the_same_bits_on_every_rank_and_in_every_run() {
    let first = Mutex::new([const { None }; 3]);
    ranks(5, &|group, _| {
        for odd_rank in [5, 0, 3] {
            for (index, len) in [100, 5000, LONG].into_iter().enumerate() {
                let bits = float_bits(&group, len, group.rank() == odd_rank);
                assert!(bits.iter().skip(1).step_by(5).all(|&nan| nan == bits[1]));
                assert!(f32::from_bits(bits[1]).is_nan() && bits[0] << 1 != 0);
                assert!(*first.lock().unwrap()[index].get_or_insert(bits.clone()) == bits);
            }
        }
    });
}
