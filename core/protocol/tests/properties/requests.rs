//! Requests as front ends use them.

use crate::script;
use crate::seeds::for_each_seed;
use plait_base::ErrorKind;
use plait_base::settings::Values;
use plait_protocol::{Buffer, Filter};
use std::collections::HashMap;

#[test]
fn a_tail_never_moves_and_keeps_its_content() {
    for_each_seed(30, |mut rng| {
        let len = rng.pick(&[1, 16, 40, 100, 1000]);
        let (mut engine, _) = script::engine(Values::default(), len as u16);
        let (mut live, mut contents) = (Vec::new(), HashMap::new());
        for _ in 0..2000 {
            if live.is_empty() || !rng.one_in(3) {
                let request = engine.tag_recv(Filter::ANY, Buffer::EMPTY).pending().unwrap();
                let addr = engine.tail(request).unwrap();
                assert!(addr.addr().is_multiple_of(16));
                // SAFETY: the tail has this length, and only this test touches it.
                let tail = unsafe { std::slice::from_raw_parts_mut(addr, len) };
                let byte = rng.word() as u8;
                assert_eq!(tail, vec![contents.insert(addr, byte).unwrap_or(0); len]);
                tail.fill(byte);
                live.push((request, addr));
            } else {
                let (request, addr) = live.swap_remove(rng.below(live.len()));
                engine.cancel(request).unwrap();
                let (tail, _) = engine.report_next().unwrap();
                assert_eq!((tail, engine.tail(request)), (addr, Ok(addr)));
                engine.discard(request);
                assert_eq!(engine.tail(request).unwrap_err().kind(), ErrorKind::InvalidInput);
            }
        }
        assert!(contents.len() < 1000, "requests are not reused");
        for (addr, byte) in contents {
            // SAFETY: a tail lives as long as its engine.
            assert_eq!(unsafe { std::slice::from_raw_parts(addr, len) }, vec![byte; len]);
        }
    });
}
