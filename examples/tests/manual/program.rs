//! Runs Rust blocks of the manual. `build.rs` has put them into `scenes.rs`.
//!
//! Usage: `manual SCENE [ADDRESS]`

include!(concat!(env!("OUT_DIR"), "/scenes.rs"));

fn main() -> Result<()> {
    let [scene, addr] = [1, 2].map(|at| std::env::args().nth(at).unwrap_or_default());
    match scene.as_str() {
        "readme_server" => readme_server(&addr),
        "readme_client" => readme_client(&addr),
        "quick_start" => quick_start(),
        "errors" => errors(),
        "receive" => receive(),
        "event_loop" => event_loop(),
        "memory" => memory(),
        "threads" => threads(&addr),
        "counters" => counters(),
        "settings" => settings(),
        "group" => group(),
        _ => panic!("there is no scene {scene:?}"),
    }
}
