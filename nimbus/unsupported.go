package nimbus

import (
	"context"
	"errors"

	"github.com/nimbo-project/nimbo/internal/wire"
)

var errUnsupported = errors.New("this version of Nimbo stores topologies but does not schedule or observe them")

func (*service) Activate(context.Context, string) error {
	return errUnsupported
}

func (*service) Deactivate(context.Context, string) error {
	return errUnsupported
}

func (*service) Rebalance(context.Context, string, *wire.RebalanceOptions) error {
	return errUnsupported
}

func (*service) SetLogConfig(context.Context, string, *wire.LogConfig) error {
	return errUnsupported
}

func (*service) GetLogConfig(context.Context, string) (*wire.LogConfig, error) {
	return nil, errUnsupported
}

func (*service) Debug(context.Context, string, string, bool, float64) error {
	return errUnsupported
}

func (*service) SetWorkerProfiler(context.Context, string, *wire.ProfileRequest) error {
	return errUnsupported
}

func (*service) GetComponentPendingProfileActions(context.Context, string, string, wire.ProfileAction) ([]*wire.ProfileRequest, error) {
	return nil, errUnsupported
}

func (*service) UploadNewCredentials(context.Context, string, *wire.Credentials) error {
	return errUnsupported
}

func (*service) GetTopologyInfoByName(context.Context, string) (*wire.TopologyInfo, error) {
	return nil, errUnsupported
}

func (*service) GetTopologyInfo(context.Context, string) (*wire.TopologyInfo, error) {
	return nil, errUnsupported
}

func (*service) GetTopologyInfoByNameWithOpts(context.Context, string, *wire.GetInfoOptions) (*wire.TopologyInfo, error) {
	return nil, errUnsupported
}

func (*service) GetTopologyInfoWithOpts(context.Context, string, *wire.GetInfoOptions) (*wire.TopologyInfo, error) {
	return nil, errUnsupported
}

func (*service) GetTopologyPageInfo(context.Context, string, string, bool) (*wire.TopologyPageInfo, error) {
	return nil, errUnsupported
}

func (*service) GetSupervisorPageInfo(context.Context, string, string, bool) (*wire.SupervisorPageInfo, error) {
	return nil, errUnsupported
}

func (*service) GetComponentPageInfo(context.Context, string, string, string, bool) (*wire.ComponentPageInfo, error) {
	return nil, errUnsupported
}

func (*service) GetTopologyHistory(context.Context, string) (*wire.TopologyHistoryInfo, error) {
	return nil, errUnsupported
}

func (*service) GetOwnerResourceSummaries(context.Context, string) ([]*wire.OwnerResourceSummary, error) {
	return nil, errUnsupported
}

func (*service) GetSupervisorAssignments(context.Context, string) (*wire.SupervisorAssignments, error) {
	return nil, errUnsupported
}

func (*service) SendSupervisorWorkerHeartbeats(context.Context, *wire.SupervisorWorkerHeartbeats) error {
	return errUnsupported
}

func (*service) SendSupervisorWorkerHeartbeat(context.Context, *wire.SupervisorWorkerHeartbeat) error {
	return errUnsupported
}

func (*service) ProcessWorkerMetrics(context.Context, *wire.WorkerMetrics) error {
	return errUnsupported
}
