package main

import (
	"context"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// driver is the CSI controller on the other side of the socket.
type driver struct {
	csi.ControllerClient

	conn         *grpc.ClientConn
	name         string
	capabilities []csi.ControllerServiceCapability_RPC_Type
}

// connect waits for the driver's socket, then asks who is there.
func connect(ctx context.Context, address string) (*driver, error) {
	if strings.HasPrefix(address, "/") {
		address = "unix://" + address
	}
	conn, err := grpc.NewClient(address,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	if err != nil {
		return nil, err
	}
	d := &driver{ControllerClient: csi.NewControllerClient(conn), conn: conn}
	if err := d.identify(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return d, nil
}

func (d *driver) identify(ctx context.Context) error {
	info, err := csi.NewIdentityClient(d.conn).GetPluginInfo(ctx, &csi.GetPluginInfoRequest{})
	if err != nil {
		return err
	}
	d.name = info.GetName()
	reply, err := d.ControllerGetCapabilities(ctx, &csi.ControllerGetCapabilitiesRequest{})
	for _, capability := range reply.GetCapabilities() {
		d.capabilities = append(d.capabilities, capability.GetRpc().GetType())
	}
	return err
}

func (d *driver) can(capability csi.ControllerServiceCapability_RPC_Type) bool {
	return slices.Contains(d.capabilities, capability)
}

// objectName is the driver's name as it appears in finalizers and Leases.
func (d *driver) objectName() string { return strings.ReplaceAll(d.name, ".", "-") }

// publishedNodes returns the nodes of each volume, by ID.
func (d *driver) publishedNodes(ctx context.Context, pageSize int32) (map[string][]string, error) {
	nodes := map[string][]string{}
	request := &csi.ListVolumesRequest{MaxEntries: pageSize}
	for {
		page, err := d.ListVolumes(ctx, request)
		if err != nil {
			return nil, err
		}
		for _, entry := range page.GetEntries() {
			nodes[entry.GetVolume().GetVolumeId()] = entry.GetStatus().GetPublishedNodeIds()
		}
		if request.StartingToken = page.GetNextToken(); request.GetStartingToken() == "" {
			return nodes, nil
		}
	}
}
