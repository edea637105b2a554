use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Result, bail};

use super::{OutputDocument, PRIVATE, ReadPermission, SafePath};

fn write(path: &Path, fill: fn(&mut fs::File) -> Result<()>) -> Result<()> {
    let document = OutputDocument::new(path, ReadPermission::Inherited)?;
    document.write(fill).map(drop)
}

#[test]
fn our_own_links_are_followed_and_a_bad_path_says_why() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("sub")).unwrap();
    for (link, target) in [("a", "b/out"), ("b", "sub"), ("loop", "loop")] {
        symlink(target, dir.path().join(link)).unwrap();
    }
    write(&dir.path().join("a"), |_| Ok(())).unwrap();
    assert!(dir.path().join("sub/out").is_file() && dir.path().join("a").is_symlink());
    for (name, cause) in [
        ("loop", "form a loop"),
        ("none/out", "no directory none"),
        ("sub/", "names a directory"),
        ("b", "is a directory"),
    ] {
        let error = write(&dir.path().join(name), |_| Ok(())).unwrap_err();
        assert!(error.to_string().contains(cause), "{name}: {error}");
    }
}

#[test]
fn a_document_replaces_a_file_whole_and_never_a_program_or_a_recording() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("out");
    for (old, mode, left) in [
        ("text", 0o640, "new"),
        ("text", 0o700, "text"),
        ("#!/bin/sh", 0o600, "#!/bin/sh"),
        ("\x7fELF", 0o600, "\x7fELF"),
        ("PERFILE2", 0o600, "PERFILE2"),
    ] {
        fs::write(&path, old).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
        assert!(write(&path, |_| bail!("failed")).is_err());
        assert_eq!(fs::read_to_string(&path).unwrap(), old);
        let written = write(&path, |file| Ok(file.write_all(b"new")?));
        assert_eq!(written.is_ok(), left == "new");
        assert_eq!(fs::read_to_string(&path).unwrap(), left);
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, mode);
        assert_eq!(dir.path().read_dir().unwrap().count(), 1);
    }
}

#[test]
fn installing_a_file_keeps_the_last_one_that_was_not_empty() {
    let dir = tempfile::tempdir().unwrap();
    let path = SafePath::resolve(&dir.path().join("out")).unwrap();
    for text in ["first", "", "last"] {
        let (draft, mut file) = path.draft(PRIVATE).unwrap();
        file.write_all(text.as_bytes()).unwrap();
        assert!(!path.holds(&file));
        draft.install().unwrap();
        assert!(path.holds(&file));
    }
    assert_eq!(fs::read(dir.path().join("out.old")).unwrap(), b"first");
}
