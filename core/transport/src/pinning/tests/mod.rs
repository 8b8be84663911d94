//! Each test runs in a process of its own, since a fork or an unmapping anywhere in a process
//! shows in its caches. It runs twice: as the host allows, and with userfaultfd denied.

/// Defines tests whose argument says whether memory can be watched.
macro_rules! alone {
    ($(fn $name:ident($watching:pat) $body:block)+) => {$(
        #[test]
        fn $name() {
            let name = concat!(module_path!(), "::", stringify!($name));
            super::process::alone(name, |$watching: bool| $body);
        }
    )+};
}

mod bounds;
mod changes;
mod kit;
mod known;
mod manners;
mod model;
mod process;
mod races;
