//! Opening a shared library, and filling a table with its functions.

use libloading::os::unix::{self, RTLD_LOCAL, RTLD_NOW};
use std::error::Error;
use std::mem::ManuallyDrop;

/// Never unloaded: the functions taken from it are `'static`, and it loads drivers of its own.
pub(crate) struct Library {
    file: &'static str,
    handle: ManuallyDrop<unix::Library>,
}

impl Library {
    /// Opens one of rdma-core's libraries, which Debian's `package` installs.
    pub fn open(file: &'static str, package: &str) -> Result<Self, String> {
        // SAFETY: the initialisers of rdma-core's libraries ask nothing of the caller.
        match unsafe { unix::Library::open(Some(file), RTLD_NOW | RTLD_LOCAL) } {
            Ok(handle) => Ok(Self { file, handle: ManuallyDrop::new(handle) }),
            Err(error) => {
                let cause = error.source().unwrap_or(&error);
                Err(format!("cannot load {file} (install {package} or rdma-core): {cause}"))
            }
        }
    }

    /// The default version of a function, which is the one that the headers describe. libibverbs
    /// also exports `IBVERBS_1.0` versions over other structures, but `dlsym` passes those over.
    ///
    /// # Safety
    /// `F` is the type of a pointer to that function.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, String> {
        // SAFETY: the caller vouches for the type, and the library stays loaded.
        let found = unsafe { self.handle.get::<F>(name) };
        found
            .map(|symbol| *symbol)
            .map_err(|_| format!("{} is too old: it lacks {name}", self.file))
    }
}

/// Declares a struct of function pointers that are named as their symbols, and its `load`.
macro_rules! functions {
    (
        $(#[$meta:meta])*
        pub struct $table:ident;
        required { $(fn $name:ident($($arg:ident: $type:ty),* $(,)?) $(-> $out:ty)?;)* }
        optional { $(fn $new:ident($($new_arg:ident: $new_type:ty),* $(,)?) -> $new_out:ty;)* }
    ) => {
        $(#[$meta])*
        #[allow(missing_docs)]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($arg: $type),*) $(-> $out)?,)*
            $(pub $new: Option<unsafe extern "C" fn($($new_arg: $new_type),*) -> $new_out>,)*
        }

        impl $table {
            fn load(library: &$crate::library::Library) -> Result<Self, String> {
                // SAFETY: each field has the signature of the C function of its name.
                unsafe {
                    Ok(Self {
                        $($name: library.function(stringify!($name))?,)*
                        $($new: library.function(stringify!($new)).ok(),)*
                    })
                }
            }
        }
    };
}
pub(crate) use functions;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_absent_library_is_named_with_its_remedy() {
        let error = Library::open("libplait-absent.so.1", "absent1").err().unwrap();
        assert!(error.starts_with("cannot load libplait-absent.so.1 (install absent1"), "{error}");
        assert!(error.contains("No such file"), "{error}");
    }

    #[test]
    fn only_a_required_function_must_be_there() {
        functions! {
            pub struct Lenient;
            required { fn getpid() -> i32; }
            optional { fn plait_absent() -> i32; }
        }
        let libc = Library::open("libc.so.6", "libc6").unwrap();
        let table = Lenient::load(&libc).unwrap();
        // SAFETY: `getpid` asks nothing of its caller.
        assert_eq!(unsafe { (table.getpid)() } as u32, std::process::id());
        assert!(table.plait_absent.is_none());
        // SAFETY: nothing is found, so the type does not matter.
        let error = unsafe { libc.function::<extern "C" fn()>("plait_absent") }.unwrap_err();
        assert_eq!(error, "libc.so.6 is too old: it lacks plait_absent");
    }
}
