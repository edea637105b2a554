//! Python's frames in every version of CPython that is known, and in some that are not.

use perfsieve_tests::python::{self, conda};

macro_rules! known {
    ($($name:ident $version:literal)*) => {$(
        #[test]
        fn $name() {
            python::check_version(&conda($version));
        }
    )*};
}

known! {
    python_3_9 "3.9" python_3_10 "3.10" python_3_11 "3.11"
    python_3_12 "3.12" python_3_13 "3.13" python_3_14 "3.14"
}

#[test]
fn other_versions_and_builds_give_native_stacks_and_one_warning() {
    python::is_refused(&conda("3.8"), "Python 3.8 or older");
    python::is_refused(&conda("3.14t"), "a free-threaded build of Python 3.14");
    python::is_refused(&conda("3.15"), "Python 3.15");
}
