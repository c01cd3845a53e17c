//! Tells the linker how the library must be loaded.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // Its hooks and handlers outlive any `dlclose`.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libohhidebug.so,-z,nodelete");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
