//! Gives the library UCX's name, and builds its one function that Rust cannot define.

fn main() {
    println!("cargo::rerun-if-changed=src/variadic.c");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libucp.so.0");
    // Its fork handlers and threads must outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    cc::Build::new().file("src/variadic.c").warnings(true).compile("variadic");
}
