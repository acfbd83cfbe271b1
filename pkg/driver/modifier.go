package driver

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"
)

// modifierService is what the volumemodifier sidecar calls to apply a claim's annotations. It has
// one message with content, so its wire format is declared here and no generator is needed.
const modifierService = "modify.v1.Modify"

// modifyRequest is ModifyVolumePropertiesRequest, less field 3, a context that nothing reads.
type modifyRequest struct {
	Name       string            `protobuf:"bytes,1,opt,name=name,proto3"`
	Parameters map[string]string `protobuf:"bytes,2,rep,name=parameters,proto3" protobuf_key:"bytes,1,opt,name=key,proto3" protobuf_val:"bytes,2,opt,name=value,proto3"`
}

func (r *modifyRequest) Reset()         { *r = modifyRequest{} }
func (r *modifyRequest) String() string { return r.Name }
func (*modifyRequest) ProtoMessage()    {}

// registerModifier serves the annotations as ControllerModifyVolume, which takes the same keys.
func registerModifier(server *grpc.Server, controller csi.ControllerServer) {
	capability := func(func(any) error) (any, grpc.UnaryHandler, error) {
		return &emptypb.Empty{}, func(context.Context, any) (any, error) { return &emptypb.Empty{}, nil }, nil
	}
	modify := func(decode func(any) error) (any, grpc.UnaryHandler, error) {
		var wire modifyRequest
		err := decode(&wire)
		req := &csi.ControllerModifyVolumeRequest{VolumeId: wire.Name, MutableParameters: wire.Parameters}
		return req, func(ctx context.Context, _ any) (any, error) {
			_, err := controller.ControllerModifyVolume(ctx, req)
			return &emptypb.Empty{}, err
		}, err
	}
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: modifierService,
		Methods: []grpc.MethodDesc{
			modifierMethod("GetCSIDriverModificationCapability", capability),
			modifierMethod("ModifyVolumeProperties", modify),
		},
	}, nil)
}

// modifierMethod runs a method through the server's interceptor. prepare decodes the request, and
// returns it with its handler.
func modifierMethod(name string, prepare func(decode func(any) error) (any, grpc.UnaryHandler, error)) grpc.MethodDesc {
	info := &grpc.UnaryServerInfo{FullMethod: "/" + modifierService + "/" + name}
	return grpc.MethodDesc{
		MethodName: name,
		Handler: func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // gRPC fixes the order
			req, handler, err := prepare(decode)
			if err != nil {
				return nil, err
			}
			return intercept(ctx, req, info, handler)
		},
	}
}
