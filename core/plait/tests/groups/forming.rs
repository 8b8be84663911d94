//! The ways in which a group forms, and fails to. `from_env` under launchers is in tests/processes.

use crate::kit::*;
use plait::ErrorKind::{
    AccessDenied, Callback, InvalidInput, Limit, PeerLost, TimedOut, Unreachable,
};
use plait::group::Collective;
use plait::{ConnectOptions, Group, Result};
use std::io::Write;
use std::net::TcpStream;
use std::sync::Mutex;
use std::thread;

fn join(rank: usize, size: usize, place: &str) -> Result<Group> {
    Group::join(&context(&[]), rank, size, place)
}

#[test]
fn ranks_may_start_in_any_order() {
    for transport in TRANSPORTS {
        for last in [0, 2] {
            let place = place();
            threads(transport, 4, &|rank| {
                thread::sleep(2 * SOON * u32::from(rank == last));
                let context = context(&[("transports", transport)]);
                let group = Group::join(&context, rank, 4, &place).unwrap();
                assert_eq!((group.rank(), group.size()), (rank, 4));
                converse(&group);
                group.close().unwrap();
            });
        }
    }
}

#[test]
fn groups_form_in_turn_at_one_address() {
    for transport in TRANSPORTS {
        let place = place();
        threads(transport, 3, &|rank| {
            let context = context(&[("transports", transport)]);
            let groups = [(); 5].map(|()| Group::join(&context, rank, 3, &place).unwrap());
            groups.iter().for_each(converse);
        });
    }
}

#[test]
fn the_settings_can_stand_for_a_launcher() {
    let place = place();
    threads("rank", 2, &|rank| {
        let settings = [("rank", &*rank.to_string()), ("ranks", "2"), ("rendezvous", &place)];
        let group = Group::from_env(&context(&settings)).unwrap();
        assert_eq!((group.rank(), group.size()), (rank, 2));
        converse(&group);
    });
}

#[test]
fn impossible_ranks_sizes_and_addresses_are_refused_at_once() {
    fails(join(2, 2, &place()), InvalidInput, "there is no rank 2 in a group of 2");
    fails(join(0, 0, &place()), InvalidInput, "there is no rank 0");
    fails(join(0, (1 << 20) + 1, &place()), Limit, "at most 1048576 ranks");
    for rank in 0..2 {
        fails(join(rank, 2, "127.0.0.1"), InvalidInput, "cannot form a group at 127.0.0.1");
    }
    converse(&join(0, 1, "").unwrap());
}

#[test]
fn a_rank_that_shares_no_transport_with_rank_0_does_not_keep_trying() {
    let place = place();
    let (refused, told) = std::sync::mpsc::channel();
    let told = Mutex::new(told);
    threads("transports", 3, &|nth| {
        let transports = if nth == 1 { "shm" } else { "tcp" };
        let join = |rank| Group::join(&context(&[("transports", transports)]), rank, 2, &place);
        match nth {
            0 => converse(&join(0).unwrap()),
            1 => refused.send(fails(join(1), Unreachable, "no transport works")).unwrap(),
            _ => {
                told.lock().unwrap().recv().unwrap();
                converse(&join(1).unwrap());
            }
        }
    });
}

#[test]
fn a_duplicate_rank_or_another_size_fails_all_that_have_come() {
    let (first, second) = (place(), place());
    threads("duplicate", 3, &|nth| {
        fails(join(nth.min(1), 3, &first), InvalidInput, "two processes are rank 1");
    });
    threads("size", 2, &|rank| {
        fails(join(rank, 2 + rank, &second), InvalidInput, "has the size 3, and rank 0 has 2");
    });
}

/// The errors of ranks 0 and 1 of three, of which `hasty` has a deadline.
fn without_rank_2(hasty: usize, texts: [(plait::ErrorKind, &str); 2]) {
    with_some_timeout(&|timeout| {
        let (place, matches) = (place(), Mutex::new(0));
        threads("rank", 2, &|rank| {
            let timeout = timeout.as_millis() * if rank == hasty { 1 } else { 5 };
            let context = context(&[("group_timeout", &format!("{timeout}ms"))]);
            let (why, (kind, text)) =
                (Group::join(&context, rank, 3, &place).unwrap_err(), texts[rank]);
            println!("{why:?}");
            *matches.lock().unwrap() +=
                u8::from(why.kind() == kind && why.to_string().contains(text));
        });
        matches.into_inner().unwrap() == 2
    });
}

#[test]
fn a_missing_rank_is_named_whoever_gives_up_first() {
    without_rank_2(0, [(TimedOut, "1 of 3 ranks did not come within group_timeout, first [2]"); 2]);
    let left = (PeerLost, "a rank left while 1 of 3 ranks had not come, first [2]");
    without_rank_2(1, [left, (TimedOut, "some ranks did not come")]);
}

#[test]
fn a_missing_rank_0_times_the_others_out() {
    let alone = Group::join(&context(&[("group_timeout", "30ms")]), 1, 2, &place());
    fails(alone, TimedOut, "rank 0 was not reached within group_timeout");
}

#[test]
fn a_second_rank_0_fails_alone() {
    let place = place();
    threads("rank", 2, &|rank| {
        if rank == 1 {
            until(&|| TcpStream::connect(&place).is_ok());
            assert!(join(0, 2, &place).unwrap_err().to_string().contains("in use"));
        }
        converse(&join(rank, 2, &place).unwrap());
    });
}

#[test]
fn stray_clients_do_not_disturb_the_forming() {
    let place = place();
    threads("rank", 2, &|rank| {
        let (mut sockets, mut worker) = (Vec::new(), context(&[]).worker().unwrap());
        if rank == 1 {
            until(&|| TcpStream::connect(&place).is_ok());
            for words in ["", "GET / HTTP/1.1\r\n\r\n"] {
                sockets.push(TcpStream::connect(&place).unwrap());
                sockets.last().unwrap().write_all(words.as_bytes()).unwrap();
            }
            let cards = u64::from_le_bytes(*b"plaitgrp");
            for (id, tag, len) in [(0, cards, 0), (0, cards, 5000), (0, 1, 8), (7, cards, 8)] {
                let options = ConnectOptions::default().client_id(id);
                let stray = worker.connect_with(&*place, options).unwrap();
                for op in [worker.tag_send(stray, tag, vec![7; len]), worker.flush(stray)] {
                    _ = worker.wait(op);
                }
            }
            let leaver = worker.connect(&*place).unwrap();
            let close = worker.close(leaver);
            _ = worker.wait(close);
        }
        converse(&join(rank, 2, &place).unwrap());
    });
}

#[test]
fn a_secret_keeps_out_a_rank_that_lacks_it() {
    let secret = ("secret", "open sesame, said Ali Baba");
    for way in [("transports", "shm"), ("transports", "tcp"), ("encryption", "required")] {
        let place = place();
        let transports = if way.0 == "encryption" { ("transports", "tcp") } else { way };
        threads(way.1, 2, &|rank| {
            if rank == 1 {
                let wrong = context(&[transports, way, ("secret", "open barley, said Cassim")]);
                for context in [wrong, context(&[transports])] {
                    fails(Group::join(&context, 1, 2, &place), AccessDenied, "cannot form a group");
                }
            }
            let group = Group::join(&context(&[transports, way, secret]), rank, 2, &place).unwrap();
            converse(&group.split(Some(0), 0).unwrap().unwrap());
        });
    }
}

#[test]
fn an_all_gather_that_fails_or_mixes_up_the_ranks_is_an_error() {
    let context = context(&[]);
    let failed = Group::with_all_gather(&context, 0, 3, |own, all| {
        assert_eq!((own.len(), all.len()), (1088, 3 * 1088));
        Err("no quorum".into())
    });
    fails(failed, Callback, "the all-gather failed: no quorum");
    let idle = Group::with_all_gather(&context, 0, 2, |_, _| Ok(()));
    fails(idle, InvalidInput, "in the place of rank 0 of 2 is not its card");

    let mut earlier = Vec::new();
    let doubled = Group::with_all_gather(&context, 0, 2, |own, all| {
        all.copy_from_slice(&own.repeat(2));
        Ok(())
    });
    fails(doubled, InvalidInput, "in the place of rank 1 of 2 is not its card");
    let [first, second] = [(); 2].map(|()| {
        Group::with_all_gather(&context, 0, 1, |own, all| {
            earlier.extend(own);
            all.copy_from_slice(&earlier[..own.len()]);
            Ok(())
        })
    });
    converse(&first.unwrap());
    fails(second, InvalidInput, "another process took the place of rank 0");
}

/// The ranks in `parent` of the members of `child`.
fn members(parent: &Group, child: &Group) -> Vec<u64> {
    let mut all = vec![0; child.size()];
    child.run(Collective::all_gather(), (&vec![parent.rank() as u64], &mut all)).unwrap();
    assert_eq!(all[child.rank()], parent.rank() as u64);
    all
}

#[test]
fn a_split_orders_each_colour_by_key_and_then_by_rank() {
    ranks(6, &|parent, _| {
        let colors = [Some(0), Some(u64::MAX), Some(0), None, Some(0), Some(0)];
        let keys = [256, 0, i64::MIN, 0, 256, 1];
        let child = parent.split(colors[parent.rank()], keys[parent.rank()]).unwrap();
        converse(&parent);
        parent.close().unwrap();
        let Some(child) = child else { return assert_eq!(parent.rank(), 3) };
        let mut wanted = if parent.rank() == 1 { vec![1] } else { vec![2, 5, 0, 4] };
        assert_eq!(members(&parent, &child), wanted);

        let reversed = child.split(Some(9), -(child.rank() as i64)).unwrap().unwrap();
        wanted.reverse();
        assert_eq!(members(&parent, &reversed), wanted);
    });
}
