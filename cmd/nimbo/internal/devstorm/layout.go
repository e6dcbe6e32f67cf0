package devstorm

import "path/filepath"

// A Dir is the absolute path of a directory of nimbo dev. Beside the store and the Nimbus's local copies, it has:
//
//	state.db          the state of plain nimbo dev; whoever has it open has the whole directory
//	with-storm        present while the state is in ZooKeeper, and state.db is out of date
//	storm/lock        held by ZooKeeper and the supervisor, and names their process group
//	storm/port        ZooKeeper's port at the last start
//	storm/conf/       the settings of ZooKeeper, the supervisor and its workers, written at each start
//	storm/zookeeper/  ZooKeeper's data
//	storm/supervisor/ the supervisor's copies of blobs, emptied at each start
//	logs/             zookeeper.log, supervisor.log and workers/ID/PORT/worker.log
type Dir string

func (d Dir) path(names ...string) string { return filepath.Join(string(d), filepath.Join(names...)) }

// StateFile returns the file that holds the state of plain nimbo dev.
func (d Dir) StateFile() string { return d.path("state.db") }

// Logs returns the directory of the logs of ZooKeeper, the supervisor and the workers.
func (d Dir) Logs() string { return d.path("logs") }

func (d Dir) marker() string         { return d.path("with-storm") }
func (d Dir) lockFile() string       { return d.path("storm", "lock") }
func (d Dir) portFile() string       { return d.path("storm", "port") }
func (d Dir) conf() string           { return d.path("storm", "conf") }
func (d Dir) supervisorData() string { return d.path("storm", "supervisor") }
func (d Dir) workerLogs() string     { return d.path("logs", "workers") }
func (d Dir) log(name string) string { return d.path("logs", name+".log") }
