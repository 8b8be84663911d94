package dev.plait.ucp;

import dev.plait.UcxParams;
import java.net.InetSocketAddress;

/** The parameters of a {@link UcpListener}, which needs an address and a handler. */
public class UcpListenerParams extends UcxParams {
    UcpListenerConnectionHandler handler;
    /** 0 for the default. */
    int backlog;

    private InetSocketAddress address;

    /** Makes parameters with nothing set. */
    public UcpListenerParams() {}

    /** Sets the address to listen on. With port 0, the system chooses one. */
    public UcpListenerParams setSockAddr(InetSocketAddress socketAddress) {
        address = socketAddress;
        return this;
    }

    /** Returns that address, or null. */
    public InetSocketAddress getSockAddr() {
        return address;
    }

    /** Sets what hears of clients. */
    public UcpListenerParams setConnectionHandler(UcpListenerConnectionHandler connectionHandler) {
        handler = connectionHandler;
        return this;
    }

    /**
     * Sets how many clients may wait for progress to give them to the handler, by default 4,096. Further
     * ones fail as {@code LIMIT}.
     */
    public UcpListenerParams setBacklog(int backlog) {
        if (backlog < 1) {
            throw Checks.invalid("a listener's backlog must be at least 1, not " + backlog);
        }
        this.backlog = backlog;
        return this;
    }

    @Override
    public UcpListenerParams clear() {
        super.clear();
        handler = null;
        backlog = 0;
        address = null;
        return this;
    }
}
