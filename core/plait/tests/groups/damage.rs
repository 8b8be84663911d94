//! Damaged cards, tables and notices give errors, never panics. A plain worker plays the other rank.
//!
//! A group that forms from damaged bytes is never used, so nothing connects to what they name.

use crate::kit::*;
use plait::group::Collective;
use plait::{Address, Buffer, Context, Delivery, ErrorKind, Event, Filter, Group, Worker};

/// The bytes of a card before its address.
const CARD_HEAD: usize = 12;

/// Seed 0 does no harm. The lengths and kinds are at the front, so most damage goes there.
fn damaged(bytes: &[u8], seed: usize) -> Vec<u8> {
    let (mut bytes, mut state) = (bytes.to_vec(), seed as u64);
    let mut below = |limit: usize| {
        state = state.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1);
        (state >> 33) as usize % limit
    };
    for _ in 0..seed.min(1 + seed % 3) {
        let reach = [24, bytes.len()][below(2)].min(bytes.len());
        let at = below(reach);
        match below(5) {
            0 => bytes.truncate(at + 1),
            1 => bytes[at] = 0,
            2 => bytes[at] = 0xff,
            _ => bytes[at] ^= 1 << below(8),
        }
    }
    bytes
}

fn card(worker: &mut Worker, rank: u8) -> Vec<u8> {
    [b"pg\x01", &[rank, 0, 0, 0, 2, 0, 0, 0, 1][..], worker.address().unwrap().as_bytes()].concat()
}

/// Forms rank 0 of two, and gives its address too.
fn form_with(context: &Context, card: &[u8]) -> plait::Result<(Group, Address)> {
    let mut address = None;
    let group = Group::with_all_gather(context, 0, 2, |own, all| {
        address = Some(Address::from_bytes(&own[CARD_HEAD..])?);
        all[..own.len() + card.len()].copy_from_slice(&[own, card].concat());
        Ok(())
    });
    group.map(|group| (group, address.unwrap()))
}

#[test]
fn cards() {
    let context = context(&[]);
    let card = card(&mut context.worker().unwrap(), 1);
    for seed in 0..300 {
        match form_with(&context, &damaged(&card, seed)) {
            Ok((group, _)) => group.abort().unwrap(),
            Err(why) => assert_ne!(seed, 0, "{why}"),
        }
    }
}

#[test]
fn tables() {
    const SEEDS: usize = 100;
    let (place, gate, context) = (place(), Gate::new(2), context(&[]));
    threads("rank", 2, &|rank| {
        if rank == 1 {
            gate.pass();
            for seed in 0..SEEDS {
                match Group::join(&context, 1, 2, &place) {
                    Ok(group) => group.abort().unwrap(),
                    Err(why) => assert_ne!(seed, 0, "{why}"),
                }
            }
            return gate.pass();
        }
        let (mut host, tag) = (context.worker().unwrap(), u64::from_le_bytes(*b"plaitgrp"));
        host.listen(&*place).unwrap();
        gate.pass();
        for seed in 0..SEEDS {
            let guest = loop {
                if let Event::Incoming(guest) = host.wait_event(Some(LIMIT)).unwrap().unwrap() {
                    break host.accept(guest).unwrap();
                }
            };
            let receive = host.tag_recv(Filter::tag(tag).sent_by(guest), vec![0; 1088]);
            let mut table = vec![1];
            for card in [card(&mut host, 0), host.wait(receive).data().unwrap().to_vec()] {
                table.extend([&(card.len() as u16).to_le_bytes()[..], &card].concat());
            }
            for op in [host.tag_send(guest, tag, damaged(&table, seed)), host.close(guest)] {
                _ = host.wait(op);
            }
        }
        gate.pass();
    });
}

#[test]
fn notices() {
    // Collective 0 failed at rank 1, as `Callback`, for a reason of four letters.
    let notice = [&[0; 8][..], &[1, 0, 0, 0], &[0, 5, 4, 0], b"oops"].concat();
    let context = context(&[]);
    threads("rank", 1, &|_| {
        for seed in 0..100 {
            let mut other = context.worker().unwrap();
            let (group, address) = form_with(&context, &card(&mut other, 1)).unwrap();
            let to = other.connect_worker(&address).unwrap();
            let request = group.start(Collective::broadcast(1), vec![0u64]).unwrap();
            let send =
                other.am_send_with(to, 1, &damaged(&notice, seed), Buffer::EMPTY, Delivery::Eager);
            for op in [send, other.close(to)] {
                _ = other.wait(op);
            }
            drop(other);
            let why = request.finish().unwrap_err().error;
            if seed == 0 {
                fails(Err::<(), _>(why), ErrorKind::Callback, "as rank 1 reports: oops");
            }
        }
    });
}
