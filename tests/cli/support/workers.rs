//! A pool of `mirror recv --shared`, and the numbered tasks that it is sent.

use mirrornet_harness::{Net, Process, numbered, until};

pub(crate) struct Workers {
    /// The oldest first.
    pub(crate) running: Vec<Process>,
    /// What those that have stopped had printed.
    printed: String,
    sent: usize,
}

impl Workers {
    /// Each has a state directory of its own.
    pub(crate) fn start(net: &Net, count: usize) -> Self {
        let start = |at| net.recv(&format!("--shared --state worker-{at}")).start();
        Self { running: (0..count).map(start).collect(), printed: String::new(), sent: 0 }
    }

    /// Gives some more tasks to a running `send --lines`, unless the workers are far behind.
    fn load(&mut self, sender: &mut Process) {
        let running: usize = self.running.iter().map(|worker| worker.text().lines().count()).sum();
        if self.sent < self.printed.lines().count() + running + 50 {
            sender.write(&numbered(self.sent..self.sent + 5));
            self.sent += 5;
        }
    }

    pub(crate) fn load_until_all_work(&mut self, sender: &mut Process) {
        let before: Vec<_> = self.running.iter().map(|worker| worker.text().len()).collect();
        until("each worker to run another task", || {
            self.load(sender);
            self.running.iter().zip(&before).all(|(worker, &len)| worker.text().len() > len)
        });
    }

    pub(crate) fn stop_oldest(&mut self) {
        self.printed += &self.running.remove(0).stop().text();
    }

    /// Stops them all first.
    #[track_caller]
    pub(crate) fn assert_each_task_ran_once(mut self) {
        while !self.running.is_empty() {
            self.stop_oldest();
        }
        let mut tasks: Vec<_> = self.printed.split_inclusive('\n').collect();
        tasks.sort_by_key(|task| (task.len(), *task));
        assert_eq!(tasks.concat(), numbered(0..self.sent));
    }
}
