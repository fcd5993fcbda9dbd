package secret

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
)

// TLSFiles are the PEM files of a connection to a broker. Any may be left out.
type TLSFiles struct {
	Flag          string // what their flags start with, such as "--kafka"
	CA, Cert, Key string
}

// Given reports whether there is any file, which implies TLS.
func (f TLSFiles) Given() bool { return f.CA != "" || f.Cert != "" || f.Key != "" }

// Config reads the files. With no CA, the system's are trusted.
func (f TLSFiles) Config() (*tls.Config, error) {
	if (f.Cert == "") != (f.Key == "") {
		return nil, fmt.Errorf("%s-cert-file and %[1]s-key-file go together: give both, even if they are one file", f.Flag)
	}
	config := new(tls.Config)
	if f.CA != "" {
		config.RootCAs = x509.NewCertPool()
		if err := f.AddCA(config.RootCAs); err != nil {
			return nil, err
		}
	}
	if f.Cert == "" {
		return config, nil
	}
	cert, certErr := Read(f.Flag+"-cert-file", f.Cert)
	key, keyErr := Read(f.Flag+"-key-file", f.Key)
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
	if err != nil {
		return nil, fmt.Errorf("%s-cert-file and %[1]s-key-file are not a pair (%w): "+
			"give a PEM certificate and its PEM key, with no passphrase", f.Flag, err)
	}
	config.Certificates = []tls.Certificate{pair}
	return config, nil
}

// AddCA adds the certificates of the CA's file to pool.
func (f TLSFiles) AddCA(pool *x509.CertPool) error {
	text, err := Read(f.Flag+"-ca-file", f.CA)
	if err != nil {
		return err
	}
	if !pool.AppendCertsFromPEM([]byte(text)) {
		return fmt.Errorf("%s-ca-file holds no certificate: give a PEM file; `keytool -list -rfc` prints one from a Java truststore", f.Flag)
	}
	return nil
}
