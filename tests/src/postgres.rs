//! PostgreSQL as Debian ships it, on a socket in the test's directory.

use crate::{Background, Cmd, Scratch, tool};

impl Scratch {
    /// One of PostgreSQL's programs, as in `psql -c 'SELECT 1' postgres`.
    #[track_caller]
    pub fn postgres(&self, line: &str) -> Cmd {
        let tree = tool("postgresql-15");
        let bin = tree.join("usr/lib/postgresql/15/bin");
        let libraries = format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        // The server refuses to run as root, so it gets another name for the same user.
        let user = "unshare --map-user=65534 --map-group=65534";
        self.command(&format!("{user} {}/{line}", bin.display()))
            .env("LD_LIBRARY_PATH", tree.join(libraries))
            .env("PGHOST", self.root())
    }

    /// Starts a server with these flags on a new cluster, and waits until it takes connections.
    #[track_caller]
    pub fn postgres_server(&self, flags: &str) -> Background {
        self.postgres("initdb --no-sync --no-locale --auth trust data")
            .ok();
        let server = self.postgres(&format!("postgres -D data -h '' {flags} -k"));
        let mut server = server.arg(self.root()).spawn();
        server.wait_for_stderr("ready to accept connections");
        server
    }
}
