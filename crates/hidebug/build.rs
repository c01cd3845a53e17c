//! Tells the linker how the library must be loaded.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // Its hooks and handlers outlive any `dlclose`. Its constructor comes first, so that a heap profile
        // has what the constructors of other libraries allocate.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libohhidebug.so,-z,nodelete,-z,initfirst");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
