//! Passes the linker what a Python extension needs on macOS, where only maturin would do so.

fn main() {
    pyo3_build_config::add_extension_module_link_args();
}
