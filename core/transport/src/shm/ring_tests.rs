//! The ring under loom, and against a queue.

use super::*;
use crate::conformance_kit::config;
use proptest::prelude::*;
use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

/// The index of a word in memory that has three control words and then the slots.
fn index(word: Word) -> usize {
    match word {
        Word::Consumed => 0,
        Word::ReaderWishes => 1,
        Word::WriterWishes => 2,
        Word::Slot(slot) => 3 + slot,
    }
}

fn initial(index: usize) -> u64 {
    if index == 1 || index == 2 { DROWSY } else { 0 }
}

mod checked {
    use super::*;
    use loom::cell::UnsafeCell;
    use loom::sync::atomic::{AtomicU64, fence};
    use loom::thread;

    const SLOTS: usize = 4;

    /// `PAIRED` models the light and heavy fences as two full ones, which is what the kernel
    /// promises. Without it they do nothing, so that a drowsy end must manage with its own.
    #[derive(Clone)]
    struct Model<const PAIRED: bool> {
        words: Rc<[AtomicU64; 3 + SLOTS]>,
        payloads: Rc<[UnsafeCell<u32>; SLOTS]>,
        /// Swaps the wishes, as the ring that runs the other way sees them.
        mirrored: bool,
    }

    impl<const PAIRED: bool> Model<PAIRED> {
        fn new() -> Self {
            let words = Rc::new(std::array::from_fn(|index| AtomicU64::new(initial(index))));
            let payloads = Rc::new(std::array::from_fn(|_| UnsafeCell::new(0)));
            Self { words, payloads, mirrored: false }
        }

        fn word(&self, word: Word) -> &AtomicU64 {
            &self.words[index(match word {
                Word::ReaderWishes if self.mirrored => Word::WriterWishes,
                Word::Slot(_) if self.mirrored => Word::Slot(SLOTS - 1),
                word => word,
            })]
        }
    }

    impl<const PAIRED: bool> Memory for Model<PAIRED> {
        const SLOTS: usize = SLOTS;
        fn load(&self, word: Word, order: Ordering) -> u64 {
            self.word(word).load(order)
        }
        fn store(&self, word: Word, value: u64, order: Ordering) {
            self.word(word).store(value, order);
        }
        fn fetch_and(&self, word: Word, mask: u64) -> u64 {
            self.word(word).fetch_and(mask, Relaxed)
        }
        fn fence(order: Ordering) {
            fence(order);
        }
        fn light_fence() {
            Self::heavy_fence();
        }
        fn heavy_fence() -> bool {
            if PAIRED {
                fence(SeqCst);
            }
            true
        }
    }

    fn put<const PAIRED: bool>(
        writer: &mut Writer<Model<PAIRED>>,
        slots: usize,
        value: u32,
    ) -> bool {
        let Some(first) = writer.reserve(slots) else { return false };
        for payload in &writer.memory.payloads[first..first + slots] {
            // SAFETY: loom fails the test if this access races with another.
            payload.with_mut(|payload| unsafe { *payload = value });
        }
        writer.publish(slots, slots as u32);
        true
    }

    fn get<const PAIRED: bool>(reader: &mut Reader<Model<PAIRED>>) -> Option<u32> {
        let (first, slots) = reader.peek()?;
        assert!(reader.advance(slots as usize));
        let last = &reader.memory.payloads[first + slots as usize - 1];
        // SAFETY: loom fails the test if this access races with another.
        Some(last.with(|payload| unsafe { *payload }))
    }

    #[test]
    fn records_cross_whole_through_padding_and_a_wrap() {
        const SIZES: [usize; 4] = [1, 2, 2, 1];
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = Some(2);
        builder.check(|| {
            let memory = Model::<false>::new();
            let (mut writer, mut reader) = (Writer::new(memory.clone()), Reader::new(memory));
            let writing = thread::spawn(move || {
                for (value, slots) in (1..).zip(SIZES) {
                    while !put(&mut writer, slots, value) {
                        thread::yield_now();
                    }
                }
            });
            let mut next = 1;
            while next <= SIZES.len() as u32 {
                match get(&mut reader) {
                    Some(value) => assert_eq!(value, std::mem::replace(&mut next, value + 1)),
                    None => thread::yield_now(),
                }
                _ = reader.owes_slots() && reader.give_back();
            }
            writing.join().unwrap();
        });
    }

    fn a_record_races_with_sleep<const PAIRED: bool>() {
        loom::model(|| {
            let memory = Model::<PAIRED>::new();
            let (mut writer, reader) = (Writer::new(memory.clone()), Reader::new(memory));
            let mut sleeper = Sleeper::new();
            if PAIRED {
                sleeper.stay_awake(&reader);
            }
            let writing = thread::spawn(move || put(&mut writer, 1, 1) && writer.must_wake());
            let asleep = sleeper.sleep(&reader, None);
            assert!(writing.join().unwrap() || !asleep, "the reader sleeps on a record");
        });
    }

    fn room_races_with_sleep<const PAIRED: bool>() {
        loom::model(|| {
            let memory = Model::<PAIRED>::new();
            let opposite = Reader::new(Model { mirrored: true, ..memory.clone() });
            let (mut writer, mut reader) = (Writer::new(memory.clone()), Reader::new(memory));
            let mut sleeper = Sleeper::new();
            if PAIRED {
                sleeper.stay_awake(&opposite);
            }
            assert!(put(&mut writer, 2, 1) && put(&mut writer, 2, 2) && !put(&mut writer, 1, 3));
            let reading = thread::spawn(move || {
                get(&mut reader).is_some() && reader.owes_slots() && reader.give_back()
            });
            let asleep = sleeper.sleep(&opposite, Some(&mut writer));
            assert!(reading.join().unwrap() || !asleep, "the writer sleeps on free room");
        });
    }

    #[test]
    fn a_reader_is_woken_or_stays_up() {
        a_record_races_with_sleep::<false>();
        a_record_races_with_sleep::<true>();
    }

    #[test]
    fn a_writer_is_woken_or_stays_up() {
        room_races_with_sleep::<false>();
        room_races_with_sleep::<true>();
    }
}

/// Memory for one thread.
#[derive(Clone)]
struct Plain(Rc<[Cell<u64>; 3 + Plain::SLOTS]>);

impl Memory for Plain {
    const SLOTS: usize = 16;
    fn load(&self, word: Word, _: Ordering) -> u64 {
        self.0[index(word)].get()
    }
    fn store(&self, word: Word, value: u64, _: Ordering) {
        self.0[index(word)].set(value);
    }
    fn fetch_and(&self, word: Word, mask: u64) -> u64 {
        self.0[index(word)].replace(self.load(word, Relaxed) & mask)
    }
    fn fence(_: Ordering) {}
    fn light_fence() {}
    fn heavy_fence() -> bool {
        true
    }
}

/// Both ends of an empty ring that has come to `position`.
fn ends_at(position: u64) -> (Writer<Plain>, Reader<Plain>) {
    let memory = Plain(Rc::new(std::array::from_fn(|index| Cell::new(initial(index)))));
    let writer = Writer { position, consumed: position, ..Writer::new(memory.clone()) };
    (writer, Reader { memory, position, given_back: position })
}

#[derive(Clone, Debug)]
enum Step {
    /// A record whose payload looks like the stamps of this many laps later.
    Write {
        slots: usize,
        laps: u64,
    },
    Read,
    GiveBack {
        urgent: bool,
    },
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        (1..=Plain::SLOTS / 3, 1..4u64).prop_map(|(slots, laps)| Step::Write { slots, laps }),
        (1..4u64).prop_map(|laps| Step::Write { slots: 1, laps }),
        Just(Step::Read),
        Just(Step::Read),
        any::<bool>().prop_map(|urgent| Step::GiveBack { urgent }),
    ]
}

proptest! {
    #![proptest_config(config(400))]

    #[test]
    fn the_ring_is_a_queue(
        start in prop_oneof![Just(0), Just((1 << 31) - 40), Just((1 << 32) - 40)],
        steps in prop::collection::vec(step(), 0..600),
    ) {
        let (mut writer, mut reader) = ends_at(start);
        let (mut queue, mut released) = (VecDeque::new(), true);
        for (number, step) in (0..).zip(steps) {
            match step {
                Step::Write { slots, laps } => {
                    let Some(first) = writer.reserve(slots) else {
                        prop_assert!(!(queue.is_empty() && released), "refused by an empty ring");
                        continue;
                    };
                    for offset in 1..slots {
                        let later = writer.position() + offset as u64 + laps * Plain::SLOTS as u64;
                        writer.memory.store(Word::Slot(first + offset), stamp(later).into(), Relaxed);
                    }
                    writer.publish(slots, number);
                    queue.push_back((first, number, slots));
                }
                Step::Read => {
                    let expected = queue.pop_front();
                    prop_assert_eq!(reader.peek(), expected.map(|(first, number, _)| (first, number)));
                    if let Some((.., slots)) = expected {
                        prop_assert!(reader.advance(slots));
                        released = false;
                    }
                }
                Step::GiveBack { urgent } => {
                    prop_assert!(!((urgent || reader.owes_slots()) && reader.give_back()), "nobody asked to be woken");
                    released = true;
                }
            }
        }
    }

    #[test]
    fn a_lying_reader_keeps_the_writer_in_bounds(
        claims in prop::collection::vec((prop_oneof![any::<u64>(), 0..400u64], 1..=5usize), 0..200),
    ) {
        let (mut writer, _) = ends_at(0);
        for (claim, slots) in claims {
            writer.memory.store(Word::Consumed, claim, Relaxed);
            if let Some(first) = writer.reserve(slots) {
                prop_assert!(first + slots <= Plain::SLOTS);
                writer.publish(slots, 0);
            }
            prop_assert!(writer.consumed() <= writer.position());
        }
    }
}

#[test]
fn room_found_for_another_record_still_prevents_sleep() {
    let ((mut writer, mut reader), (_, opposite)) = (ends_at(0), ends_at(0));
    while writer.reserve(4).is_some() {
        writer.publish(4, 0);
    }
    assert!(reader.peek().is_some() && reader.advance(4) && !reader.give_back());
    assert!(writer.reserve(1).is_some());
    let mut sleeper = Sleeper::new();
    assert!(!sleeper.sleep(&opposite, Some(&mut writer)));
    assert!(sleeper.sleep(&opposite, Some(&mut writer)));
}
